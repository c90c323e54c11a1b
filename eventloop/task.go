package eventloop

import (
	"runtime/debug"
	"time"
)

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
	began := l.clock
	defer func() {
		if value := recover(); value != nil {
			err := &PanicError{Value: value, Stack: debug.Stack()}
			l.options.Report(err)
			if owner, _ := t.blame(); owner != nil {
				owner.fail(err)
			}
		}
		if took := l.tick() - began; took > slowCallback {
			_, origin := t.blame()
			l.options.Report(&SlowCallbackError{Origin: describe(origin), Duration: took})
		}
	}()
	t.run()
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
