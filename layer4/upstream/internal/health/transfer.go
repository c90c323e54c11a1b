package health

import (
	"errors"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// Findings are what a tester knows, in a form that another tester, or another process, can start from.
type Findings struct {
	CheckKey string
	Check    *Finding // nil if there is no verdict yet
	Passing  []netip.Addr
	Failing  []netip.Addr
	UpFor    time.Duration // zero if it has never come back

	DialKey string
	Outages map[Network]*Finding
}

// A Finding is a verdict or an outage.
type Finding struct {
	Age        time.Duration
	Why        string
	NeedsReply bool
}

func finding(since time.Duration, why error) *Finding {
	f := &Finding{Age: clock.Now() - since}
	if why != nil {
		f.Why = why.Error()
	}
	return f
}

// Findings returns what t knows now.
func (t *Tester) Findings() Findings {
	f := Findings{CheckKey: t.CheckKey, DialKey: t.DialKey, Outages: map[Network]*Finding{}}
	if v := t.Verdict(); t.CheckKey != "" && v.State != Checking {
		f.Check, f.Passing, f.Failing = finding(v.Since, v.Why), v.Passing, v.Failing
	}
	if t.UpAt() != 0 {
		f.UpFor = clock.Now() - t.UpAt()
	}
	for n := range Networks {
		if outage := t.Outage(n); outage != nil {
			f.Outages[n] = finding(outage.Since, outage.Why)
			f.Outages[n].NeedsReply = outage.NeedsReply
		}
	}
	return f
}

// Inherit takes the findings that were made in t's own way, whatever their timing. Call it before Start.
func (t *Tester) Inherit(f Findings) {
	now := clock.Now()
	if f.CheckKey == t.CheckKey && f.UpFor != 0 {
		t.upAt.Store(int64(now - f.UpFor))
	}
	if f.CheckKey == t.CheckKey && f.Check != nil {
		v := &Verdict{State: Down, Since: now - f.Check.Age, Passing: f.Passing, Failing: f.Failing}
		if len(f.Passing) > 0 {
			v.State = Up
		}
		if f.Check.Why != "" {
			v.Why = errors.New(f.Check.Why)
		}
		t.verdict.Store(v)
	}
	for n, o := range f.Outages {
		if n < Networks && f.DialKey == t.DialKey && t.FailDuration > 0 {
			t.records[n].outage.Store(&Outage{now - o.Age, errors.New(o.Why), o.NeedsReply, now})
		}
	}
}
