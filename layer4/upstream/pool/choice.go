package pool

import (
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// leastShare is where a slow start begins.
const leastShare = 0.01

// A choice is an [upstream.Choice].
type choice struct {
	client    *layer4.Client
	hash      uint64
	tier      *tier
	network   network
	classes   classes       // that will do
	round     *round        // nil before any attempt has failed
	slowStart time.Duration // zero to let everybody in
	now       time.Duration
	sawFull   bool
	holds     func(Seat) bool // see Chooser; nil for any other client
}

func (c *choice) Client() *layer4.Client { return c.client }

func (c *choice) SetHash(hash uint64) { c.hash = hash }

func (c *choice) Allows(i int) bool {
	m := c.tier.members[i]
	return c.accepts(m) && (c.slowStart == 0 || c.luck(m) < c.share(m))
}

func (c *choice) accepts(m *member) bool {
	if !c.classes.has(m.class(c.network)) || c.round.excludes(m) {
		return false
	}
	if m.full() && (c.holds == nil || !c.holds(Seat{m.seat})) {
		c.sawFull = true
		return false
	}
	return true
}

func (c *choice) Connections(i int) float64 {
	open := float64(c.tier.counts[i].open.Load())
	if c.slowStart == 0 {
		return open
	}
	return open / c.share(c.tier.members[i])
}

// share is the part of its weight that a member has grown to.
func (c *choice) share(m *member) float64 {
	grown := float64(c.now-time.Duration(m.upAt.Load())) / float64(c.slowStart)
	return min(max(grown, leastShare), 1)
}

// luck is from 0 to below 1, and the same for one hash and one member.
func (c *choice) luck(m *member) float64 {
	var source rand.PCG
	source.Seed(c.hash, xxhash.Sum64String(m.Address.Name))
	return float64(source.Uint64()>>11) / (1 << 53)
}

// pick has the policy choose a member of one of the classes. One that is starting slowly gets the client if no other can.
func (c *choice) pick(p *Pool, t *tier, wanted classes) *member {
	if !p.census[c.network].hasAny(wanted) {
		return nil
	}
	c.tier, c.classes = t, wanted
	c.slowStart = time.Duration(p.config.LoadBalancing.SlowStart)
	if c.slowStart > 0 {
		c.hash, c.now = rand.Uint64(), clock.Now()
	}
	m := c.ask()
	if m == nil && c.slowStart > 0 {
		c.slowStart = 0
		m = c.ask()
	}
	return m
}

// maxAsks bounds the answers that cannot be used: another loop has taken the last place, or a plugin has not asked Allows.
const maxAsks = 8

func (c *choice) ask() *member {
	for range maxAsks {
		i := c.tier.selector.Select(c)
		if i < 0 {
			break
		}
		if m := c.tier.members[i]; c.accepts(m) {
			return m
		}
	}
	return nil
}
