package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// CallEvery calls f at each multiple of interval from now, until it is cancelled
// or owner ends. Ticks that pass while the loop is held, by f or by anything
// else, are skipped, not made up for. The interval must be positive.
func CallEvery(owner Owner, interval time.Duration, f func()) *Timer {
	if interval <= 0 {
		panic("CallEvery needs an interval above zero")
	}
	p := &periodic{f: f, interval: interval, due: clock.Now()}
	p.owner = owner
	p.schedule()
	return &p.Timer
}

// A periodic is an alarm that sets itself again after each call.
type periodic struct {
	alarm
	f        func()
	interval time.Duration
	due      time.Duration
}

func (p *periodic) schedule() {
	if p.position == timerCanceled {
		return
	}
	now := clock.Now()
	p.due = later(now, p.interval-(now-p.due)%p.interval)
	p.set(p.owner, p.due, p.tick)
}

func (p *periodic) tick() {
	defer p.schedule() // also after a panic
	p.owner.Loop().timeOrigin(p.f, noMethod)
	p.f()
}
