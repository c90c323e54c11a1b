package eventloop

import (
	"math"
	"time"
)

// A Timer is a call that the loop will make. Timers never run early, and those
// due at the same time run in the order in which they were set.
type Timer struct {
	link     link // in the owner's scope until the call is made or cancelled
	owner    Owner
	callback func()
	position int // in the heap, counted from 1; 0 when not in it
}

// CallSoon calls f after the callbacks that are queued now.
func CallSoon(owner Owner, f func()) *Timer {
	t := new(Timer)
	if t.attach(owner, f) {
		owner.Loop().ready.push(t)
	}
	return t
}

// CallLater calls f after delay.
func CallLater(owner Owner, delay time.Duration, f func()) *Timer {
	return callAt(owner, later(owner.Loop().elapsed(), delay), f)
}

// CallAt calls f at the given time.
func CallAt(owner Owner, when time.Time, f func()) *Timer {
	return callAt(owner, when.Sub(owner.Loop().epoch), f)
}

// Sleep returns a Future that is done after delay.
func Sleep(owner Owner, delay time.Duration) *Future[struct{}] {
	slept := NewFuture[struct{}](owner)
	CallLater(slept, delay, func() { slept.SetResult(struct{}{}) })
	return slept
}

// elapsed reads the clock afresh: the loop's own reading is as old as the running callback.
func (l *Loop) elapsed() time.Duration { return time.Since(l.epoch) }

// later adds without overflowing.
func later(now, delay time.Duration) time.Duration { return now + min(delay, math.MaxInt64-now) }

func callAt(owner Owner, when time.Duration, f func()) *Timer {
	t := new(Timer)
	if t.attach(owner, f) {
		owner.Loop().timers.push(t, when)
	}
	return t
}

func (t *Timer) attach(owner Owner, f func()) bool {
	if !owner.owned().add(&t.link, t) {
		return false
	}
	t.owner, t.callback = owner, f
	return true
}

// Cancel prevents the call, if it has not been made yet. It may be called on a nil Timer.
func (t *Timer) Cancel() {
	if t == nil {
		return
	}
	t.link.remove()
	if t.position > 0 {
		t.owner.Loop().timers.remove(t.position - 1)
	}
}

func (t *Timer) ownerEnded(bool) { t.Cancel() }

func (t *Timer) run() {
	if t.link.from != nil {
		t.link.remove()
		t.callback()
	}
}

func (t *Timer) blame() (Owner, any) { return t.owner, t.callback }

func (l *Loop) queueDueTimers() {
	for next, ok := l.timers.next(); ok && next <= l.clock; next, ok = l.timers.next() {
		l.ready.push(l.timers.remove(0))
	}
}
