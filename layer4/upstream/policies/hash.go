package policies

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// IPHash chooses by the client's IP address, and by weight.
type IPHash struct{}

// CaddyModule implements caddy.Module.
func (*IPHash) CaddyModule() caddy.ModuleInfo { return module[IPHash]("ip_hash") }

// Traits implements upstream.Policy.
func (*IPHash) Traits() upstream.Traits {
	return upstream.Traits{Weighted: true, Repeatable: true, Hashed: true}
}

// Selector implements upstream.Policy.
func (*IPHash) Selector(candidates []upstream.Candidate) upstream.Selector {
	return newRendezvous(candidates, nil)
}

// Hash is ip_hash by a text of the client's. A client for which that has no value is hashed by its IP address.
type Hash struct {
	// Key is the text, with placeholders.
	Key string `json:"key,omitempty"`

	key layer4.Template
}

// CaddyModule implements caddy.Module.
func (*Hash) CaddyModule() caddy.ModuleInfo { return module[Hash]("hash") }

var errNoKey = errors.New("hash needs a placeholder that differs between clients; write for example lb_policy hash {l4.tls.server_name}")

// UnmarshalCaddyfile reads:
//
//	hash <placeholder>
func (p *Hash) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) == 0 {
		return d.WrapErr(errNoKey)
	}
	return directive.String(&p.Key)(line)
}

// Provision implements caddy.Provisioner.
func (p *Hash) Provision(ctx caddy.Context) (err error) {
	p.key, err = layer4.CompileTemplate(p.Key)
	if err != nil {
		return err
	}
	if _, fixed := p.key.Fixed(); fixed {
		return errNoKey
	}
	p.key.Require(ctx)
	return nil
}

// Traits implements upstream.Policy.
func (*Hash) Traits() upstream.Traits { return new(IPHash).Traits() }

// Selector implements upstream.Policy.
func (p *Hash) Selector(candidates []upstream.Candidate) upstream.Selector {
	return newRendezvous(candidates, p.key)
}

// rendezvous gives each pair of a client and an upstream a score, and the highest wins. A score depends on those two
// alone, so the other upstreams' order, number and health change nothing for a client whose best one stays.
//
// Instances of different versions must agree, so the scores must never change.
type rendezvous struct {
	key    layer4.Template
	groups []weightGroup
}

// In a weightGroup the highest hash has the highest score, so only that one needs a logarithm.
type weightGroup struct {
	weight  float64
	seeds   []uint64
	indexes []int
}

func newRendezvous(candidates []upstream.Candidate, key layer4.Template) *rendezvous {
	r, byWeight := &rendezvous{key: key}, map[int]int{}
	for i, candidate := range candidates {
		if _, known := byWeight[candidate.Weight]; !known {
			byWeight[candidate.Weight] = len(r.groups)
			r.groups = append(r.groups, weightGroup{weight: float64(candidate.Weight)})
		}
		group := &r.groups[byWeight[candidate.Weight]]
		group.seeds = append(group.seeds, xxhash.Sum64String(candidate.Address))
		group.indexes = append(group.indexes, i)
	}
	return r
}

func (r *rendezvous) Select(c upstream.Choice) int {
	key := r.keyOf(c.Client())
	c.SetHash(xxhash.Sum64(key[:]))
	best, highest := -1, math.Inf(-1)
	for g := range r.groups {
		group := &r.groups[g]
		i, hash := group.highest(c, key)
		uniform := (float64(hash>>12) + 0.5) / (1 << 52) // between 0 and 1, and neither
		if score := math.Log(uniform) / group.weight; i >= 0 && score > highest {
			best, highest = i, score
		}
	}
	return best
}

func (g *weightGroup) highest(c upstream.Choice, key [16]byte) (best int, highest uint64) {
	best = -1
	var pair [8 + len(key)]byte
	copy(pair[8:], key[:])
	for n, seed := range g.seeds {
		binary.BigEndian.PutUint64(pair[:], seed)
		hash := xxhash.Sum64(pair[:])
		if hash >= highest && c.Allows(g.indexes[n]) {
			best, highest = g.indexes[n], hash
		}
	}
	return best, highest
}

func (r *rendezvous) keyOf(c *layer4.Client) (key [16]byte) {
	text, err := r.key.Expand(c)
	if err != nil || text == "" {
		return c.RemoteAddr().Addr().As16()
	}
	binary.BigEndian.PutUint64(key[:], xxhash.Sum64String(text))
	return key
}
