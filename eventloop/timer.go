package eventloop

import (
	"math"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A Timer is a call that the loop will make. Timers never run early, and those
// due at the same time run in the order in which they were set. Input that came
// before a timer was due is delivered first, however late the loop is for both.
type Timer struct {
	owner    Owner
	callback func()
	position int // in the heap, counted from 1, or one of the constants below
}

const (
	timerQueued   = 0
	timerCanceled = -1
)

// An alarm is a Timer that waits in the heap. Only there does it need a place in
// its owner's scope: once it is queued, it looks at the owner when its turn comes.
type alarm struct {
	Timer
	link link
}

func (a *alarm) SetPosition(position int) { a.position = position }

// CallSoon calls f after the callbacks that are queued now.
func CallSoon(owner Owner, f func()) *Timer {
	t := &Timer{owner: owner, callback: f}
	checkCallerOf(owner)
	owner.Loop().ready.Push(t)
	return t
}

// CallLater calls f after delay.
func CallLater(owner Owner, delay time.Duration, f func()) *Timer {
	now := clock.Now() // the loop's own reading is as old as the running callback
	return callAt(owner, later(now, delay), f)
}

// CallAt calls f at the given time.
func CallAt(owner Owner, when time.Time, f func()) *Timer {
	return callAt(owner, when.Sub(clock.Time(0)), f)
}

// Sleep returns a Future that is done after delay.
func Sleep(owner Owner, delay time.Duration) *Future[struct{}] {
	slept := NewFuture[struct{}](owner)
	CallLater(slept, delay, func() { slept.SetResult(struct{}{}) })
	return slept
}

// later adds without overflowing.
func later(now, delay time.Duration) time.Duration { return now + min(delay, math.MaxInt64-now) }

func callAt(owner Owner, when time.Duration, f func()) *Timer {
	a := new(alarm)
	a.set(owner, when, f)
	return &a.Timer
}

func (a *alarm) set(owner Owner, when time.Duration, f func()) {
	checkCallerOf(owner)
	a.Timer = Timer{owner: owner, callback: f}
	if owner.owned().add(&a.link, &a.Timer) {
		owner.Loop().timers.Push(a, when)
	}
}

// Cancel prevents the call, if it has not been made yet. It may be called on a nil Timer.
func (t *Timer) Cancel() {
	if t == nil {
		return
	}
	checkCallerOf(t.owner)
	if t.position > 0 {
		t.owner.Loop().timers.Remove(t.position).link.remove()
	}
	t.position = timerCanceled
}

func (t *Timer) ownerEnded(bool) { t.Cancel() }

func (t *Timer) run() {
	if t.position == timerQueued && !t.owner.owned().ended {
		t.callback()
	}
}

func (t *Timer) blame() (Owner, any) { return t.owner, t.callback }

func (l *Loop) queueDueTimers() {
	due := min(l.clock, l.inputSeenUntil())
	for range timerShare {
		if next, ok := l.timers.Next(); !ok || next > due {
			return
		}
		a := l.timers.Remove(1)
		a.link.remove()
		l.ready.Push(&a.Timer)
	}
}
