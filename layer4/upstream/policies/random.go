package policies

import (
	"math/rand/v2"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// maxDraws is how many tickets may go to candidates that are not allowed, before it is quicker to look at each candidate.
const maxDraws = 32

// Random chooses at random, by weight.
type Random struct{}

// CaddyModule implements caddy.Module.
func (*Random) CaddyModule() caddy.ModuleInfo { return module[Random]("random") }

// Traits implements upstream.Policy.
func (*Random) Traits() upstream.Traits { return upstream.Traits{Weighted: true} }

// Selector implements upstream.Policy.
func (*Random) Selector(candidates []upstream.Candidate) upstream.Selector { return deal(candidates) }

// tickets gives each candidate as many consecutive tickets as its weight. An element is where a candidate's tickets end.
type tickets []uint64

func deal(candidates []upstream.Candidate) tickets {
	ends, total := make(tickets, len(candidates)), uint64(0)
	for i, candidate := range candidates {
		total += uint64(candidate.Weight)
		ends[i] = total
	}
	return ends
}

func (t tickets) total() uint64 { return t[len(t)-1] }

func (t tickets) weight(i int) uint64 {
	if i == 0 {
		return t[0]
	}
	return t[i] - t[i-1]
}

func (t tickets) holder(ticket uint64) int {
	if t.total() == uint64(len(t)) { // each has one
		return int(ticket)
	}
	i, _ := slices.BinarySearch(t, ticket+1)
	return i
}

// Select draws a ticket at random from those of the allowed candidates.
func (t tickets) Select(c upstream.Choice) int {
	for range min(maxDraws, len(t)) {
		if i := t.holder(rand.Uint64N(t.total())); c.Allows(i) {
			return i
		}
	}
	var draw lightest // with equal loads
	for i := range t {
		if c.Allows(i) {
			draw.enter(i, int(t.weight(i)), 0)
		}
	}
	return draw.result()
}
