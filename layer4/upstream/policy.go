package upstream

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	policyRandom             = "random"
	policyRandomChoose       = "random_choose"
	policyLeastConn          = "least_conn"
	policyRoundRobin         = "round_robin"
	policyWeightedRoundRobin = "weighted_round_robin"
	policyFirst              = "first"
	policyIPHash             = "ip_hash"
	policyHash               = "hash"

	defaultChoose = 2
)

// A policyKind is a way to choose.
type policyKind uint8

const (
	atRandom policyKind = iota
	byLoad
	inTurn
	inOrder
	byHash
)

var policyKinds = map[string]policyKind{
	policyRandom: atRandom, policyRandomChoose: byLoad, policyLeastConn: byLoad, policyRoundRobin: inTurn,
	policyWeightedRoundRobin: inTurn, policyFirst: inOrder, policyIPHash: byHash, policyHash: byHash,
}

var policyNames = slices.Sorted(maps.Keys(policyKinds))

// Selection chooses among the upstreams that are fit.
type Selection struct {
	// Policy is random (the default), random_choose, least_conn, round_robin, weighted_round_robin, first, ip_hash or hash.
	Policy string `json:"policy,omitempty"`

	// Choose is how many upstreams random_choose compares. Default: 2.
	Choose int `json:"choose,omitempty"`

	// Key is the text, with placeholders, that hash chooses by.
	Key string `json:"key,omitempty"`
}

// A policy chooses among entries of one rank. All loops share it.
type policy struct {
	name      string
	kind      policyKind
	compared  int // by random_choose
	key       layer4.Template
	slowStart time.Duration
	turns     atomic.Uint64
}

func (s Selection) compile() (p *policy, err error) {
	p = &policy{name: cmp.Or(s.Policy, policyRandom)}
	kind, known := policyKinds[p.name]
	switch p.kind = kind; {
	case !known:
		return nil, fmt.Errorf("%q is not a policy; %s", s.Policy, directive.Suggest(s.Policy, policyNames))
	case s.Choose != 0 && (p.name != policyRandomChoose || s.Choose < 2):
		return nil, fmt.Errorf("only %s takes a number, of 2 or more; write for example %[1]s 2", policyRandomChoose)
	case s.Key != "" && p.name != policyHash:
		return nil, errors.New("only hash takes a key; remove it")
	case p.name == policyRandomChoose:
		p.compared = cmp.Or(s.Choose, defaultChoose)
	case p.name == policyHash:
		p.key, err = layer4.CompileTemplate(s.Key)
		if _, fixed := p.key.Fixed(); fixed && err == nil {
			err = errors.New("hash needs a placeholder that differs between clients; write for example lb_policy hash {l4.tls.server_name}")
		}
	}
	return p, err
}

// sticky reports whether it matters which of several equal entries a client gets.
func (p *policy) sticky() bool { return p.kind == inOrder || p.kind == byHash }

// A hashKey is what a client is hashed by.
type hashKey [16]byte

// keyFor falls back on the IP address, for a client whose placeholders have no value.
func (p *policy) keyFor(c *layer4.Client) (key hashKey) {
	if p.kind != byHash {
		return key
	}
	if text, err := p.key.Expand(c); err == nil && text != "" {
		binary.BigEndian.PutUint64(key[:], xxhash.Sum64String(text))
		return key
	}
	return c.RemoteAddr().Addr().As16()
}

func (k *hashKey) hash(seed uint64) uint64 {
	var seeded [8 + len(k)]byte
	binary.BigEndian.PutUint64(seeded[:], seed)
	copy(seeded[8:], k[:])
	return xxhash.Sum64(seeded[:])
}

// uniform is between 0 and 1, and neither.
func (k *hashKey) uniform(seed uint64) float64 { return (float64(k.hash(seed)>>12) + 0.5) / (1 << 52) }

// pick chooses one of the candidates, which come in the config's order. It may shuffle them.
func (p *policy) pick(candidates []*entry, key *hashKey) *entry {
	switch p.kind {
	case inOrder:
		return candidates[0]
	case inTurn:
		total := totalWeight(candidates)
		return holderOf(p.nextTicket(total, stride(total, len(candidates))), candidates)
	case byHash:
		return highestScore(candidates, key)
	case byLoad:
		candidates = p.leastLoaded(sample(candidates, p.compared))
	}
	return holderOf(rand.Uint64N(totalWeight(candidates)), candidates)
}

// leastShare is where a slow start begins.
const leastShare = 0.01

// share is the part of its weight that an entry has grown to.
func (p *policy) share(e *entry) float64 {
	if p.slowStart == 0 {
		return 1
	}
	return min(max(float64(now()-e.upAt())/float64(p.slowStart), leastShare), 1)
}

// admits turns away some of the clients of an entry that is starting slowly. A hashed client that it has let in stays in.
func (p *policy) admits(e *entry, key *hashKey) bool {
	switch share := p.share(e); {
	case share == 1:
		return true
	case p.kind == byHash:
		return key.uniform(^e.seed) < share
	default:
		return rand.Float64() < share
	}
}

// load is connections per unit of weight.
func (p *policy) load(e *entry) float64 {
	return float64(e.member.open.Load()) / float64(e.weight) / p.share(e)
}

func (p *policy) nextTicket(total, stride uint64) uint64 {
	return (p.turns.Add(1) - 1) % total * stride % total
}

// stride is a step that visits each of n tickets once a cycle, and seldom the same holder twice running.
func stride(n uint64, holders int) uint64 {
	if n == uint64(holders) {
		return 1
	}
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

func totalWeight(candidates []*entry) (total uint64) {
	for _, e := range candidates {
		total += uint64(e.weight)
	}
	return total
}

// holderOf deals each candidate as many consecutive tickets as its weight.
func holderOf(ticket uint64, candidates []*entry) *entry {
	for ticket >= uint64(candidates[0].weight) {
		ticket -= uint64(candidates[0].weight)
		candidates = candidates[1:]
	}
	return candidates[0]
}

// sample returns n of the candidates at random, or for 0 all.
func sample(candidates []*entry, n int) []*entry {
	if n == 0 || n >= len(candidates) {
		return candidates
	}
	for i := range n {
		j := i + rand.IntN(len(candidates)-i)
		candidates[i], candidates[j] = candidates[j], candidates[i]
	}
	return candidates[:n]
}

// leastLoaded returns all that are tied.
func (p *policy) leastLoaded(candidates []*entry) []*entry {
	least, tied := math.Inf(1), 0
	for i, e := range candidates {
		load := p.load(e)
		if load < least {
			least, tied = load, 0
		}
		if load == least {
			candidates[i], candidates[tied] = candidates[tied], e
			tied++
		}
	}
	return candidates[:tied]
}

// highestScore is rendezvous hashing: a score depends on the client and the upstream alone,
// so the others' order, number and health change nothing for a client whose best one stays.
func highestScore(candidates []*entry, key *hashKey) (best *entry) {
	highest := math.Inf(-1)
	for _, e := range candidates {
		if score := math.Log(key.uniform(e.seed)) / float64(e.weight); score > highest {
			best, highest = e, score
		}
	}
	return best
}
