package eventloop

import (
	"cmp"
	"container/list"
	"slices"
)

// A Queue passes items between the callbacks and coroutines of one loop, first
// in, first out. The zero value is an empty Queue with no bound.
type Queue[T any] struct {
	home       home
	capacity   int
	items      list.List
	returned   []numbered[T] // by cancelled getters, newest first; they come before items
	served     uint64        // how many have left items
	unfinished int

	getters line[*Future[T]]
	putters line[*putter[T]]
	joiners line[*Future[struct{}]]
}

type numbered[T any] struct {
	number uint64
	item   T
}

type putter[T any] struct {
	Future[struct{}]
	item T
}

// NewQueue returns a Queue whose Put waits while it holds capacity items. Zero means no bound.
func NewQueue[T any](capacity int) *Queue[T] {
	if capacity < 0 {
		panic("a Queue's capacity cannot be negative; 0 means no bound")
	}
	return &Queue[T]{capacity: capacity}
}

// Len returns how many items the Queue holds.
func (q *Queue[T]) Len() int { return len(q.returned) + q.items.Len() }

// Put adds item, at once if there is room. The Future is done when it has; if that is cancelled first, item is not added.
func (q *Queue[T]) Put(owner Owner, item T) *Future[struct{}] {
	q.home.check(owner)
	p := &putter[T]{item: item}
	p.attach(owner)
	q.putters.join(p)
	q.move()
	return &p.Future
}

// Get returns a Future of the oldest item. Callers are served in order, and one that is cancelled takes nothing.
func (q *Queue[T]) Get(owner Owner) *Future[T] {
	q.home.check(owner)
	got := q.getters.join(NewFuture[T](owner))
	q.move()
	return got
}

// TaskDone says that an item from Get has been dealt with.
func (q *Queue[T]) TaskDone() {
	q.home.check(nil)
	if q.unfinished == 0 {
		panic("TaskDone was called more often than Put")
	}
	q.unfinished--
	q.move()
}

// Join returns a Future that is done when TaskDone has been called for every item.
func (q *Queue[T]) Join(owner Owner) *Future[struct{}] {
	q.home.check(owner)
	joined := q.joiners.join(NewFuture[struct{}](owner))
	q.move()
	return joined
}

// move serves whoever can be served.
func (q *Queue[T]) move() {
	for {
		switch {
		case q.getters.occupied() && q.Len() > 0:
			next := q.takeOldest()
			q.getters.first().lend(next.item, giveBackFunc(func() { q.putBack(next) }))
		case q.putters.occupied() && (q.capacity == 0 || q.Len() < q.capacity):
			p := q.putters.first()
			q.items.PushBack(p.item)
			q.unfinished++
			p.SetResult(struct{}{})
		case q.joiners.occupied() && q.unfinished == 0:
			q.joiners.first().SetResult(struct{}{})
		default:
			return
		}
	}
}

func (q *Queue[T]) takeOldest() numbered[T] {
	if last := len(q.returned) - 1; last >= 0 {
		oldest := q.returned[last]
		q.returned = slices.Delete(q.returned, last, last+1)
		return oldest
	}
	item, _ := q.items.Remove(q.items.Front()).(T) // a nil interface value fails the assertion
	q.served++
	return numbered[T]{q.served, item}
}

func (q *Queue[T]) putBack(n numbered[T]) {
	at, _ := slices.BinarySearchFunc(q.returned, n, func(a, b numbered[T]) int { return cmp.Compare(b.number, a.number) })
	q.returned = slices.Insert(q.returned, at, n)
	q.move()
}

// A Semaphore bounds how many of one loop's callbacks and coroutines do something at once.
type Semaphore struct {
	home          home
	permits, free int
	waiting       line[*Future[struct{}]]
}

// NewSemaphore returns a Semaphore with the given number of permits, at least one.
func NewSemaphore(permits int) *Semaphore {
	if permits < 1 {
		panic("a Semaphore needs at least one permit")
	}
	return &Semaphore{permits: permits, free: permits}
}

// Acquire returns a Future that is done when the caller has a permit, which it
// must Release. Callers are served in order, and one that is cancelled takes nothing.
func (s *Semaphore) Acquire(owner Owner) *Future[struct{}] {
	s.home.check(owner)
	acquired := s.waiting.join(NewFuture[struct{}](owner))
	s.grant()
	return acquired
}

// Release returns a permit.
func (s *Semaphore) Release() {
	s.home.check(nil)
	if s.free >= s.permits {
		panic("Release was called more often than Acquire")
	}
	s.restore()
}

func (s *Semaphore) restore() {
	s.free++
	s.grant()
}

func (s *Semaphore) grant() {
	for s.free > 0 && s.waiting.occupied() {
		s.free--
		s.waiting.first().lend(struct{}{}, giveBackFunc(s.restore))
	}
}

// A line holds Futures for as long as they are pending, oldest first.
type line[F Owner] struct{ futures list.List }

func (l *line[F]) join(future F) F {
	place := l.futures.PushBack(future)
	whenEnded(future, func() { l.futures.Remove(place) })
	return future
}

func (l *line[F]) occupied() bool {
	// A Future that is done leaves only after what it owns has ended, and that may give something back.
	for l.futures.Len() > 0 && l.first().owned().ended {
		l.futures.Remove(l.futures.Front())
	}
	return l.futures.Len() > 0
}

func (l *line[F]) first() F { return l.futures.Front().Value.(F) }
