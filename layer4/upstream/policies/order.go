package policies

import (
	"math"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// First chooses the first upstream in the config that can take the client.
type First struct{}

// CaddyModule implements caddy.Module.
func (*First) CaddyModule() caddy.ModuleInfo { return module[First]("first") }

// Traits implements upstream.Policy.
func (*First) Traits() upstream.Traits { return upstream.Traits{Repeatable: true} }

// Selector implements upstream.Policy.
func (*First) Selector(candidates []upstream.Candidate) upstream.Selector {
	return firstOf(len(candidates))
}

type firstOf int

func (n firstOf) Select(c upstream.Choice) int {
	for i := range int(n) {
		if c.Allows(i) {
			return i
		}
	}
	return -1
}

// RoundRobin chooses each upstream in turn.
type RoundRobin struct{ turn atomic.Uint64 }

// CaddyModule implements caddy.Module.
func (*RoundRobin) CaddyModule() caddy.ModuleInfo { return module[RoundRobin]("round_robin") }

// Traits implements upstream.Policy.
func (*RoundRobin) Traits() upstream.Traits { return upstream.Traits{} }

// Selector implements upstream.Policy. Weights that a source gives still count, since no config can remove those.
func (p *RoundRobin) Selector(candidates []upstream.Candidate) upstream.Selector {
	return inTurn(candidates, &p.turn)
}

// WeightedRoundRobin chooses each upstream in turn, as often as its weight, interleaved.
type WeightedRoundRobin struct{ turn atomic.Uint64 }

// CaddyModule implements caddy.Module.
func (*WeightedRoundRobin) CaddyModule() caddy.ModuleInfo {
	return module[WeightedRoundRobin]("weighted_round_robin")
}

// Traits implements upstream.Policy.
func (*WeightedRoundRobin) Traits() upstream.Traits { return upstream.Traits{Weighted: true} }

// Selector implements upstream.Policy.
func (p *WeightedRoundRobin) Selector(candidates []upstream.Candidate) upstream.Selector {
	return inTurn(candidates, &p.turn)
}

// inTurn starts each selector one further on, so that a list that often changes does not favour its first upstream.
func inTurn(candidates []upstream.Candidate, selectors *atomic.Uint64) upstream.Selector {
	start := selectors.Add(1) - 1
	if !slices.ContainsFunc(candidates, func(c upstream.Candidate) bool { return c.Weight != candidates[0].Weight }) {
		r := &rotation{size: uint64(len(candidates))}
		r.next.Store(start)
		return r
	}
	r := &weightedRotation{tickets: deal(candidates)}
	r.stride = stride(r.total())
	r.next.Store(start)
	return r
}

// A rotation goes round candidates of equal weight.
type rotation struct {
	size uint64
	next atomic.Uint64
}

func (r *rotation) Select(c upstream.Choice) int {
	turn := r.next.Add(1) - 1
	for skipped := range r.size {
		i := int((turn + skipped) % r.size)
		if !c.Allows(i) {
			continue
		}
		if skipped > 0 { // or this one would also get the turns of those before it
			r.next.Add(skipped)
		}
		return i
	}
	return -1
}

// A weightedRotation visits each ticket once in a cycle.
type weightedRotation struct {
	tickets
	stride uint64
	next   atomic.Uint64
}

func (r *weightedRotation) Select(c upstream.Choice) int {
	for range maxDraws {
		high, low := bits.Mul64(r.next.Add(1)-1, r.stride)
		if i := r.holder(bits.Rem64(high, low, r.total())); c.Allows(i) {
			return i
		}
	}
	return r.tickets.Select(c)
}

// stride is a step that visits each of n tickets once in a cycle, and seldom the same holder twice running.
func stride(n uint64) uint64 {
	for step := uint64(float64(n) / math.Phi); ; step++ {
		a, b := step, n
		for b != 0 {
			a, b = b, a%b
		}
		if a == 1 {
			return step
		}
	}
}
