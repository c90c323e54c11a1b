package upstream

import (
	"math/rand/v2"
	"slices"
)

// maxFailingTries is how many of the upstreams that are known to be failing a client tries in one round.
const maxFailingTries = 3

// A choice is what a pool has for one client at one moment.
type choice struct {
	entry     *entry // nil if there is none
	undecided bool   // one that would be preferred has yet to be checked, or found
	full      bool   // one that could have been chosen has no room
}

// A chooser makes one choice.
type chooser struct {
	*Pool
	key     hashKey
	round   *round // nil before any attempt has failed
	patient bool   // the client can wait for an undecided entry
}

func (c *chooser) choose() choice {
	s := c.snapshot.Load()
	chosen, drawn := choice{}, false
	if c.round != nil {
		chosen.entry, drawn = c.walkOn(s.entries)
	}
	if !drawn && len(s.entries) > maxScanned {
		chosen.entry, drawn = c.draw(s)
	}
	if !drawn {
		if chosen = c.scan(s.entries); chosen.entry != nil && c.round != nil && len(c.round.tried) > maxScanned {
			c.startWalk(chosen.entry.rank(), len(s.entries))
		}
	}
	e := chosen.entry
	awaited := c.patient && s.awaited != unusableRank && (e == nil || s.awaited <= e.rank())
	if awaited || e != nil && e.checkedHealth() != Up {
		return choice{undecided: true}
	}
	return chosen
}

// rankOf is unusableRank for an entry that this client cannot have, even if it has room.
func (c *chooser) rankOf(e *entry) rank {
	r := e.rank()
	if c.round != nil && (c.round.tried[e] || c.round.excludes(r)) || !c.patient && e.checkedHealth() == Checking {
		return unusableRank
	}
	return r
}

func (c *chooser) scan(entries []*entry) (chosen choice) {
	best, candidates := unusableRank, make([]*entry, 0, maxScanned)
	for _, e := range entries {
		switch r := c.rankOf(e); {
		case r > best || r == unusableRank:
		case e.full():
			chosen.full = true
		case r < best:
			best, candidates = r, append(candidates[:0], e)
		default:
			candidates = append(candidates, e)
		}
	}
	for n := 0; n < maxDraws && len(candidates) > 0; n++ {
		e := c.policy.pick(candidates, &c.key)
		if c.policy.admits(e, &c.key) {
			return choice{entry: e}
		}
		if n == 0 {
			chosen.entry = e // in case all are starting slowly
		}
		i := slices.Index(candidates, e)
		candidates = slices.Delete(candidates, i, i+1)
	}
	return chosen
}

// A walk goes once through the entries of a rank, for a client that very many have failed. It spares a scan for each try.
type walk struct {
	rank      rank
	next, end int
}

func (c *chooser) startWalk(r rank, size int) {
	start := 0
	if c.policy.kind == byHash {
		start = int(c.key.hash(0) % uint64(size))
	} else if c.policy.kind != inOrder {
		start = rand.IntN(size)
	}
	c.round.walk = walk{r, start, start + size}
}

func (c *chooser) walkOn(entries []*entry) (_ *entry, found bool) {
	for w := &c.round.walk; w.next < w.end && w.rank != unusableRank && len(entries) > 0; w.next++ {
		if e := entries[w.next%len(entries)]; c.rankOf(e) <= w.rank && !e.full() {
			return e, true
		}
	}
	return nil, false
}

// draw chooses from the index, and reports whether that has settled the matter.
func (c *chooser) draw(s *snapshot) (fallback *entry, settled bool) {
	x := c.index.Load()
	stale := x.changes != c.changes.Load()
	switch {
	case stale && x.rank >= failingRank, x.snapshot != s:
		return nil, false
	case len(x.entries) == 0 || c.round != nil && c.round.excludes(x.rank):
		return nil, !stale
	}
	for n := range maxDraws {
		e := x.draw(c.policy, &c.key, n)
		switch {
		case c.rankOf(e) > x.rank || e.full():
		case c.policy.admits(e, &c.key):
			return e, true
		case fallback == nil:
			fallback = e
		}
	}
	return fallback, fallback != nil
}
