// Package ring is a first-in, first-out queue.
package ring

// A Ring is a queue that grows in powers of two, and never shrinks. The zero value is empty.
type Ring[T any] struct {
	items      []T
	head, tail uint
}

// Len returns how many items are queued.
func (q *Ring[T]) Len() int { return int(q.tail - q.head) }

// Push adds an item at the back.
func (q *Ring[T]) Push(item T) {
	if q.Len() == len(q.items) {
		grown := make([]T, max(8, 2*len(q.items)))
		n := q.Len()
		for i := range n {
			grown[i] = q.Pop()
		}
		q.items, q.head, q.tail = grown, 0, uint(n)
	}
	q.items[q.tail&uint(len(q.items)-1)] = item
	q.tail++
}

// First returns the front of a queue that is not empty.
func (q *Ring[T]) First() *T { return &q.items[q.head&uint(len(q.items)-1)] }

// Pop removes the front of a queue that is not empty.
func (q *Ring[T]) Pop() (item T) {
	first := q.First()
	item, *first = *first, item
	q.head++
	return item
}
