package eventloop

import "time"

// slowCallback is how long a callback may hold the loop before it is reported.
const slowCallback = 100 * time.Millisecond

// A task is something that the loop runs.
type task interface {
	run()
	// blame returns whom a panic in run costs, if anyone, and the user's function or Receiver that it calls.
	blame() (owner Owner, origin any)
}

// call is the one place where users' code runs.
func (l *Loop) call(t task) {
	l.stopwatch.began, l.stopwatch.running = l.clock, true
	defer func() {
		if value := recover(); value != nil {
			err := newPanicError(value)
			l.options.Report(err)
			if owner, _ := t.blame(); owner != nil {
				owner.fail(err)
			}
		}
		l.stopwatch.running = false
		l.lap(t)
	}()
	t.run()
}

// A stopwatch times the callback that is running.
type stopwatch struct {
	began   time.Duration
	running bool
	// A task that calls several Receivers or handlers says which is running.
	origin any
	method receiverMethod // if origin is a Receiver
}

// Blame is for a callback that goes on to call somebody else's code. If the rest
// of it is slow, the report names origin: a function, or else the value's type.
func (l *Loop) Blame(origin any) { l.timeReceiver(origin, noMethod) }

func (l *Loop) timeReceiver(origin any, method receiverMethod) {
	if l.stopwatch.running {
		if l.stopwatch.origin != nil {
			l.lap(nil)
		}
		l.stopwatch.origin, l.stopwatch.method = origin, method
	}
}

// lap reports the origin that is being timed, or else t, if it was slow.
func (l *Loop) lap(t task) {
	w := &l.stopwatch
	if took := l.tick() - w.began; took > slowCallback {
		if w.origin == nil {
			_, w.origin = t.blame()
		} else if w.method != noMethod {
			w.origin = w.method.of(w.origin)
		}
		l.options.Report(&SlowCallbackError{Origin: describe(w.origin), Duration: took})
	}
	w.began, w.origin = l.clock, nil
}

// A plainTask is a function that has no owner.
type plainTask func()

func (f plainTask) run()                { f() }
func (f plainTask) blame() (Owner, any) { return nil, f }

// A taskQueue is a ring whose size is a power of two.
type taskQueue struct {
	ring       []task
	head, tail uint
}

func (q *taskQueue) len() int { return int(q.tail - q.head) }

func (q *taskQueue) push(t task) {
	if q.len() == len(q.ring) {
		grown := make([]task, max(64, 2*len(q.ring)))
		n := q.len()
		for i := range n {
			grown[i] = q.pop()
		}
		q.ring, q.head, q.tail = grown, 0, uint(n)
	}
	q.ring[q.tail&uint(len(q.ring)-1)] = t
	q.tail++
}

func (q *taskQueue) pop() (t task) {
	slot := &q.ring[q.head&uint(len(q.ring)-1)]
	t, *slot = *slot, nil
	q.head++
	return t
}
