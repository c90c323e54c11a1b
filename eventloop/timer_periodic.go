package eventloop

import "time"

// A Periodic is a call that the loop makes again and again.
type Periodic struct {
	owner    Owner
	callback func()
	interval time.Duration
	due      time.Duration

	call, renewal *Timer
}

// CallEvery calls f at each multiple of interval from now, until it is cancelled
// or owner ends. Ticks that pass while the loop is held, by f or by anything
// else, are skipped, not made up for. The interval must be positive.
func CallEvery(owner Owner, interval time.Duration, f func()) *Periodic {
	if interval <= 0 {
		panic("CallEvery needs an interval above zero")
	}
	p := &Periodic{owner: owner, callback: f, interval: interval, due: owner.Loop().elapsed()}
	p.schedule()
	return p
}

// schedule sets two timers for one moment. They run in order, so the next tick is chosen after the call, even if that panics.
func (p *Periodic) schedule() {
	now := p.owner.Loop().elapsed()
	p.due = later(now, p.interval-(now-p.due)%p.interval)
	p.call = callAt(p.owner, p.due, p.callback)
	p.renewal = callAt(p.owner, p.due, p.schedule)
}

// Cancel prevents further calls. It may be called on a nil Periodic.
func (p *Periodic) Cancel() {
	if p != nil {
		p.call.Cancel()
		p.renewal.Cancel()
	}
}
