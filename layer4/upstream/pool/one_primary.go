package pool

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
)

var errRivalPrimary = errors.New("several upstreams are primaries, and this one was not in use")

// An election keeps a pool whose check looks for the primary from sending clients to two.
// Only its winner gets any, so one that runs late can delay a failover, and do no other harm.
type election struct {
	outcome atomic.Pointer[outcome] // nil unless the pool's check looks for the primary
	due     atomic.Bool
}

// An outcome does not change.
type outcome struct {
	winner    candidate // zero for none
	undecided bool      // there is no winner, because an upstream has yet to be found or checked
	primaries string    // all that pass, if there are several
}

// A candidate is one server: an upstream or, if that is a host name, one of its addresses.
type candidate struct {
	Upstream string
	IP       netip.Addr
}

func (c candidate) exists() bool { return c.Upstream != "" }

func (c candidate) String() string {
	if !c.IP.IsValid() {
		return c.Upstream
	}
	return c.Upstream + " at " + c.IP.String()
}

// standing returns what the election adds to the condition of a member that passes its check.
func (m *member) standing() condition {
	o := m.pool.election.outcome.Load()
	switch {
	case o == nil || o.winner.Upstream == m.Address.Name:
		return 0
	case o.undecided:
		return isChecking
	}
	return isDown
}

// openElection has a pool start with the winner of its last config, or of the last process. Call it with the lock.
func (r *Registry) openElection(p *Pool) {
	if !p.plan.OnePrimary {
		return
	}
	winner := r.inherited.Primaries[p.place]
	for _, earlier := range r.pools[p.place] {
		winner = earlier.primary()
	}
	p.election.outcome.Store(&outcome{winner: winner, undecided: !winner.exists()})
}

// primary returns the election's winner, which is zero if there is none.
func (p *Pool) primary() candidate {
	if o := p.election.outcome.Load(); o != nil {
		return o.winner
	}
	return candidate{}
}

// callElection follows any change of the pool. The caller may hold any lock.
func (p *Pool) callElection() {
	if p.election.outcome.Load() != nil && !p.election.due.Swap(true) {
		go p.holdElection()
	}
}

func (p *Pool) holdElection() {
	p.registry.lock.Lock()
	defer p.registry.lock.Unlock()
	p.election.due.Store(false)
	if p.phase.Load() == stopped {
		return
	}
	snap, before := p.live.snapshot.Load(), *p.election.outcome.Load()
	after := elect(snap, before.winner)
	if after == before {
		return
	}
	p.election.outcome.Store(&after)
	for _, m := range snap.members {
		m.seat.backend.lock.Lock()
		m.refresh()
		m.seat.backend.lock.Unlock()
	}
	if after.primaries == "" || p.Replaced() {
		return
	}
	if after.winner.exists() {
		p.log.Error(fmt.Sprintf("%v has several primaries: %s; only %s, which was in use, gets clients", p.place, after.primaries, after.winner))
	} else if !after.undecided {
		p.log.Error(fmt.Sprintf("%v has several primaries: %s; none was in use, so none gets clients until the others are stopped or drained", p.place, after.primaries))
	}
}

// elect keeps the winner until it is down or has left. A drain takes out any other, which is how an operator settles a tie.
func elect(snap *snapshot, winner candidate) (o outcome) {
	var passing []candidate
	waiting := snap.awaited != nothingAwaited
	for name, m := range snap.byAddress {
		v := m.health.Verdict()
		switch {
		case v.State == health.Down:
			continue
		case name == winner.Upstream && v.MayPass(winner.IP):
			o.winner = winner
		case m.condition().has(isDraining):
			continue
		}
		waiting = waiting || v.State == health.Checking || v.Undecided
		for _, ip := range v.OneForEachServer() {
			passing = append(passing, candidate{name, ip})
		}
	}
	if len(passing) > 1 {
		o.primaries = listCandidates(passing)
	}
	switch {
	case o.winner.exists():
	case waiting:
		o.undecided = true
	case len(passing) == 1:
		o.winner = passing[0]
	}
	return o
}

func listCandidates(candidates []candidate) string {
	var names []string
	for _, c := range candidates {
		names = append(names, c.String())
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
