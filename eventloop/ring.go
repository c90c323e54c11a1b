package eventloop

// A ring is a queue whose size is a power of two.
type ring[T any] struct {
	items      []T
	head, tail uint
}

func (q *ring[T]) len() int { return int(q.tail - q.head) }

func (q *ring[T]) push(item T) {
	if q.len() == len(q.items) {
		grown := make([]T, max(8, 2*len(q.items)))
		n := q.len()
		for i := range n {
			grown[i] = q.pop()
		}
		q.items, q.head, q.tail = grown, 0, uint(n)
	}
	q.items[q.tail&uint(len(q.items)-1)] = item
	q.tail++
}

func (q *ring[T]) first() *T { return &q.items[q.head&uint(len(q.items)-1)] }

func (q *ring[T]) pop() (item T) {
	first := q.first()
	item, *first = *first, item
	q.head++
	return item
}
