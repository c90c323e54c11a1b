package upstream

import (
	"container/heap"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// lateAfter is how long a loop's turn may last before its clients are passed over.
const lateAfter = time.Second

// A queue has the clients of all loops that wait for one pool. Its lock is taken only while there are some.
//
// Those that wait for room, or for an upstream to come up, stand in a line. Only the first is called, and
// newcomers join the end. Those whose own dials failed, or whose own upstream is undecided, are set aside,
// where they hold nobody up, and go back to their place in the line at the next change or interval.
// One whose loop is stuck is late: it is passed over, and goes back to its place when that loop runs again.
type queue struct {
	interval     time.Duration
	inLine, size atomic.Int32
	anyAside     atomic.Bool
	round        atomic.Uint64 // when it moves on, a client may try the same upstreams again

	lock        sync.Mutex
	line        line
	aside, late map[*waiter]bool
	failed      map[destination]error // what failed those that are set aside
	timer       *time.Timer           // nil while nobody waits
}

// A waiter is a client's place in a queue.
type waiter struct {
	arrived time.Duration
	loop    *eventloop.Loop
	call    func()                // on that loop
	failed  map[destination]error // in its current round

	// Guarded by the queue's lock.
	position int // in the line, from 1
	called   bool
}

func (q *queue) waiting() int { return int(q.size.Load()) }

// put adds or moves a waiter.
func (q *queue) put(w *waiter, aside bool) {
	q.lock.Lock()
	defer q.lock.Unlock()
	if w.position > 0 && !aside {
		return
	}
	q.take(w)
	if aside && q.aside == nil {
		q.aside, q.failed = map[*waiter]bool{}, map[destination]error{}
	}
	if aside {
		q.aside[w] = true
		maps.Copy(q.failed, w.failed)
	} else {
		heap.Push(&q.line, w)
	}
	if q.timer == nil {
		q.timer = time.AfterFunc(q.interval, q.tick)
	}
	q.callFirst()
}

// failedWith returns nothing unless a destination has failed a client that is set aside. It then returns
// that one and, if its address is fixed, the other fixed ones, which spares a choice for each.
func (q *queue) failedWith(to destination) map[destination]error {
	q.lock.Lock()
	defer q.lock.Unlock()
	switch err := q.failed[to]; {
	case err == nil:
		return nil
	case to.address != "":
		return map[destination]error{to: err}
	}
	fixed := maps.Clone(q.failed)
	maps.DeleteFunc(fixed, func(other destination, _ error) bool { return other.address != "" })
	return fixed
}

func (q *queue) remove(w *waiter) {
	q.lock.Lock()
	defer q.lock.Unlock()
	q.take(w)
	q.callFirst()
}

func (q *queue) take(w *waiter) {
	delete(q.late, w)
	if delete(q.aside, w); w.position > 0 {
		heap.Remove(&q.line, w.position-1)
	}
}

// callFirst follows every change, with the lock.
func (q *queue) callFirst() {
	q.publish()
	for len(q.line) > 0 {
		w := q.line[0]
		if !w.called {
			w.called = true
			w.loop.Post(func() { q.answer(w) })
		}
		if w.loop.Host().TurnDuration() < lateAfter {
			return
		}
		if q.late == nil {
			q.late = map[*waiter]bool{}
		}
		q.take(w)
		q.late[w] = true
		q.publish()
	}
}

// publish updates what is read without the lock.
func (q *queue) publish() {
	q.anyAside.Store(len(q.aside) > 0)
	q.inLine.Store(int32(len(q.line)))
	q.size.Store(int32(len(q.line) + len(q.aside) + len(q.late)))
}

// answer takes a call, on the waiter's loop.
func (q *queue) answer(w *waiter) {
	q.lock.Lock()
	if w.called = false; q.late[w] {
		q.take(w)
		heap.Push(&q.line, w)
		q.publish()
	}
	isFirst := w.position == 1
	q.lock.Unlock()
	if isFirst {
		w.call()
	}
}

// callNext says that there may be room.
func (q *queue) callNext() {
	if q.inLine.Load() > 0 {
		q.lock.Lock()
		defer q.lock.Unlock()
		q.callFirst()
	}
}

// callAll has every waiter choose again, in order.
func (q *queue) callAll(newRound bool) {
	q.lock.Lock()
	defer q.lock.Unlock()
	if newRound {
		q.round.Add(1)
	}
	for w := range q.aside {
		heap.Push(&q.line, w)
	}
	q.aside, q.failed = nil, nil
	q.callFirst()
}

func (q *queue) tick() {
	q.callAll(true)
	q.lock.Lock()
	defer q.lock.Unlock()
	if q.waiting() == 0 {
		q.timer, q.line, q.late = nil, nil, nil
	} else {
		q.timer.Reset(q.interval)
	}
}

// A line is a heap, with the earliest arrival first.
type line []*waiter

func (l line) Len() int           { return len(l) }
func (l line) Less(i, j int) bool { return l[i].arrived < l[j].arrived }

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].position, l[j].position = i+1, j+1
}

func (l *line) Push(w any) {
	*l = append(*l, w.(*waiter))
	w.(*waiter).position = len(*l)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	w := (*l)[last]
	(*l)[last], *l, w.position = nil, (*l)[:last], 0
	return w
}
