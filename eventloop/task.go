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
	// A stream's task may call several Receivers, and may end with yet another.
	receiver Receiver
	method   receiverMethod
}

// timeReceiver puts the time from now on down to a Receiver's method.
func (l *Loop) timeReceiver(r Receiver, method receiverMethod) {
	if l.stopwatch.receiver != nil {
		l.lap(nil)
	}
	l.stopwatch.receiver, l.stopwatch.method = r, method
}

// lap reports the Receiver that is being timed, or else t, if it was slow.
func (l *Loop) lap(t task) {
	w := &l.stopwatch
	if took := l.tick() - w.began; took > slowCallback {
		var origin any
		if w.receiver != nil {
			origin = w.method.of(w.receiver)
		} else {
			_, origin = t.blame()
		}
		l.options.Report(&SlowCallbackError{Origin: describe(origin), Duration: took})
	}
	w.began, w.receiver = l.clock, nil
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
