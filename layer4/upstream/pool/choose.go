package pool

import (
	"time"

	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/queue"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

const (
	// maxFailingTries is how many of the members that are known to be failing a client tries in one round.
	maxFailingTries = 3

	// sourcePatience is how long a client waits for a source's first answer. A lookup with a dead name server takes less.
	sourcePatience = 30 * time.Second
)

// chosen is what a pool has for one client at one moment.
type chosen struct {
	member *member // nil if there is none
	by     string  // what chose it

	// With no member.
	undecidedUntil time.Duration // if one that would be preferred has yet to be checked or found: how long to wait for that
	full           bool          // one that could have been chosen has no room
	queue          *queue.Queue  // to wait in, if not the pool's
	why            error

	// For a sticky client.
	key    sticky.Key
	keyed  bool
	memory sticky.Memory
	bound  bool // it may have its remembered upstream, and no other
}

func (s *search) choose(at time.Duration) (c chosen) {
	snap := s.live.snapshot.Load()
	settled := snap.pool.config.Sticky != nil && s.recall(&c, snap, at)
	if settled {
		return c
	}
	c.by = "an earlier session"
	if s.picked != nil {
		c.by = snap.pool.plan.PolicyName
	}
	c.member = s.preferredMember(snap)
	if c.member == nil {
		s.choice.round, s.choice.sawFull = s.round, false
		c.member, c.undecidedUntil = s.askPolicy(snap, at)
		c.by, c.full = snap.pool.plan.PolicyName, s.choice.sawFull
	}
	return c
}

// askPolicy tries the members that work, by priority, and then those that are failing.
func (s *search) askPolicy(snap *snapshot, at time.Duration) (_ *member, undecidedUntil time.Duration) {
	p := snap.pool
	checkedBy, foundBy := s.arrived+p.plan.Patience, s.arrived+sourcePatience
	awaits := func(priority int) bool {
		return snap.awaited != nothingAwaited && snap.awaited <= priority && at < foundBy
	}
	wanted := working
	if p.plan.Traits.Repeatable && at < checkedBy {
		wanted |= 1 << checking
	}
	for _, t := range snap.tiers {
		if awaits(t.priority) {
			return nil, foundBy
		}
		m := s.choice.pick(p, t, wanted)
		if m == nil && at < checkedBy {
			m = s.choice.pick(p, t, 1<<checking)
		}
		if m != nil && m.class(s.network) == checking {
			return nil, checkedBy
		}
		if m != nil {
			return m, 0
		}
	}
	if awaits(nothingAwaited) {
		return nil, foundBy
	}
	if s.round != nil && s.round.failingTried >= maxFailingTries {
		return nil, 0
	}
	for _, t := range snap.tiers {
		if m := s.choice.pick(p, t, 1<<failing); m != nil {
			return m, 0
		}
	}
	return nil, 0
}

// note adds a line to the trace of a client that is watched.
func (s *search) note(m *member, text string) {
	switch trace := s.client.Trace(); {
	case !trace.Watched():
	case m == nil:
		trace.Printf("%v: %s", s.pool().place, text)
	default:
		trace.Printf("upstream %s: %s", m.Address.Name, text)
	}
}

// maxExplained is how many of the members that were passed over a trace names.
const maxExplained = 10

// explain counts an attempt, and tells a watcher why it goes where it does.
func (s *search) explain(c chosen) {
	trace := s.client.Trace()
	if trace != nil && c.member != nil {
		trace.Dials++
	}
	if !trace.Watched() {
		return
	}
	named := 0
	for _, m := range s.live.snapshot.Load().members {
		why := m.drawback(s.network)
		if why != "" && m != c.member && !s.round.excludes(m) && named < maxExplained {
			named++
			s.note(m, "passed over, it "+why)
		}
	}
	if c.member != nil {
		s.note(c.member, "chosen by "+c.by)
	}
}

func (m *member) drawback(n network) string {
	switch c := m.condition(); {
	case c.has(isDown):
		return "is down"
	case c.has(isDraining):
		return "is draining"
	case c.has(isWeightless):
		return "has weight 0"
	case c.has(isChecking):
		return "has not passed its first check"
	case c.has(failsTCP << n):
		return "is failing"
	case m.full():
		return "is full"
	}
	return ""
}
