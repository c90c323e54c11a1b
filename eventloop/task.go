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
	l.stopwatch.began, l.stopwatch.running, l.stopwatch.task = l.clock, true, t
	defer func() {
		if value := recover(); value != nil {
			l.offering, l.leftovers = nil, nil
			err := newPanicError(value)
			l.options.Report(err)
			if owner, _ := t.blame(); owner != nil {
				owner.fail(err)
			}
		}
		l.lap(t)
		l.stopwatch.running, l.stopwatch.task = false, nil
	}()
	t.run()
}

// A stopwatch times the callback that is running.
type stopwatch struct {
	began   time.Duration
	running bool
	task    task
	// A task that calls several Receivers or functions says which is running.
	origin any
	method receiverMethod
}

func (l *Loop) timeOrigin(origin any, method receiverMethod) {
	if l.stopwatch.running {
		if l.stopwatch.origin != nil {
			l.lap(l.stopwatch.task)
		}
		l.stopwatch.origin, l.stopwatch.method = origin, method
	}
}

// lap reports the origin that is being timed, or else t, if it was slow.
func (l *Loop) lap(t task) {
	w := &l.stopwatch
	if took := l.tick() - w.began; took > slowCallback {
		owner, origin := t.blame()
		if w.origin == nil {
			w.origin = origin
		} else {
			w.origin = w.method.of(w.origin)
		}
		l.options.Report(&SlowCallbackError{Origin: describe(w.origin), Duration: took, Stream: streamOf(owner)})
	}
	w.began, w.origin = l.clock, nil
}

// A plainTask is a function that has no owner.
type plainTask func()

func (f plainTask) run()                { f() }
func (f plainTask) blame() (Owner, any) { return nil, f }
