// Package queue orders the clients, of all loops, that wait for an upstream.
package queue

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

// A Queue has the clients that wait for one thing. Its zero value is ready, and its lock is taken only while some wait.
//
// Those that wait for room, or for an upstream to come up, stand in a line. Only the first is called, and
// newcomers join the end. Those whose own dials failed, or whose own upstream is undecided, are set aside,
// where they hold nobody up, and go back to their place in the line at the next change or interval.
// One whose loop is stuck is late: it is passed over, and goes back to its place when that loop runs again.
type Queue struct {
	inLine, size atomic.Int32
	anyAside     atomic.Bool
	round        atomic.Uint64

	lock        sync.Mutex
	line        line
	aside, late map[*Waiter]bool
	failed      Failures // of those that are set aside
	interval    time.Duration
	timer       *time.Timer // nil while nobody waits
}

// Failures are the errors of dials that would have failed any client.
type Failures map[Destination]error

// A Destination is what was dialled.
type Destination struct {
	Upstream any
	Address  string // empty unless it differs between clients
}

// A Waiter is a client's place in a queue.
type Waiter struct {
	Arrived  time.Duration
	Interval time.Duration // the longest pause between rounds
	Loop     *eventloop.Loop
	Call     func()   // on that loop
	Failed   Failures // in its current round

	// Guarded by the queue's lock.
	position int // in the line, from 1
	called   bool
}

// Len returns how many wait.
func (q *Queue) Len() int { return int(q.size.Load()) }

// HasLine reports whether a newcomer must wait for its turn.
func (q *Queue) HasLine() bool { return q.inLine.Load() > 0 }

// HasAside reports whether any waiter is set aside.
func (q *Queue) HasAside() bool { return q.anyAside.Load() }

// Round returns a number that moves on when clients may try the same upstreams again.
func (q *Queue) Round() uint64 { return q.round.Load() }

// Put adds or moves a waiter.
func (q *Queue) Put(w *Waiter, aside bool) {
	q.lock.Lock()
	defer q.lock.Unlock()
	if w.position > 0 && !aside {
		return
	}
	q.take(w)
	if aside && q.aside == nil {
		q.aside, q.failed = map[*Waiter]bool{}, Failures{}
	}
	if aside {
		q.aside[w] = true
		maps.Copy(q.failed, w.Failed)
	} else {
		heap.Push(&q.line, w)
	}
	q.interval = w.Interval
	if q.timer == nil {
		q.timer = time.AfterFunc(q.interval, q.tick)
	}
	q.callFirst()
}

// FailedWith returns nothing unless a destination has failed a client that is set aside. It then returns
// that one and, if its address is fixed, the other fixed ones, which spares a choice for each.
func (q *Queue) FailedWith(to Destination) Failures {
	q.lock.Lock()
	defer q.lock.Unlock()
	err := q.failed[to]
	if err == nil {
		return nil
	}
	if to.Address != "" {
		return Failures{to: err}
	}
	fixed := maps.Clone(q.failed)
	maps.DeleteFunc(fixed, func(other Destination, _ error) bool { return other.Address != "" })
	return fixed
}

// Remove takes a waiter out, if it is there.
func (q *Queue) Remove(w *Waiter) {
	q.lock.Lock()
	defer q.lock.Unlock()
	q.take(w)
	q.callFirst()
}

func (q *Queue) take(w *Waiter) {
	delete(q.late, w)
	delete(q.aside, w)
	if w.position > 0 {
		heap.Remove(&q.line, w.position-1)
	}
}

// callFirst follows every change, with the lock.
func (q *Queue) callFirst() {
	q.publish()
	for len(q.line) > 0 {
		w := q.line[0]
		if !w.called {
			w.called = true
			w.Loop.Post(func() { q.answer(w) })
		}
		if w.Loop.Host().TurnDuration() < lateAfter {
			return
		}
		if q.late == nil {
			q.late = map[*Waiter]bool{}
		}
		q.take(w)
		q.late[w] = true
		q.publish()
	}
}

// publish updates what is read without the lock.
func (q *Queue) publish() {
	q.anyAside.Store(len(q.aside) > 0)
	q.inLine.Store(int32(len(q.line)))
	q.size.Store(int32(len(q.line) + len(q.aside) + len(q.late)))
}

// answer takes a call, on the waiter's loop.
func (q *Queue) answer(w *Waiter) {
	q.lock.Lock()
	w.called = false
	if q.late[w] {
		q.take(w)
		heap.Push(&q.line, w)
		q.publish()
	}
	isFirst := w.position == 1
	q.lock.Unlock()
	if isFirst {
		w.Call()
	}
}

// CallNext says that there may be room.
func (q *Queue) CallNext() {
	if q.HasLine() {
		q.lock.Lock()
		defer q.lock.Unlock()
		q.callFirst()
	}
}

// CallAll has every waiter choose again, in order.
func (q *Queue) CallAll(newRound bool) {
	if newRound {
		q.round.Add(1)
	}
	if q.Len() == 0 {
		return
	}
	q.lock.Lock()
	defer q.lock.Unlock()
	for w := range q.aside {
		heap.Push(&q.line, w)
	}
	q.aside, q.failed = nil, nil
	q.callFirst()
}

func (q *Queue) tick() {
	q.CallAll(true)
	q.lock.Lock()
	defer q.lock.Unlock()
	if q.Len() == 0 {
		q.timer, q.line, q.late, q.aside, q.failed = nil, nil, nil, nil, nil
	} else {
		q.timer.Reset(q.interval)
	}
}

// A line is a heap, with the earliest arrival first.
type line []*Waiter

func (l line) Len() int           { return len(l) }
func (l line) Less(i, j int) bool { return l[i].Arrived < l[j].Arrived }

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].position, l[j].position = i+1, j+1
}

func (l *line) Push(w any) {
	*l = append(*l, w.(*Waiter))
	w.(*Waiter).position = len(*l)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	w := (*l)[last]
	(*l)[last], *l, w.position = nil, (*l)[:last], 0
	return w
}
