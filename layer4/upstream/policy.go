package upstream

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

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

	defaultChoose = 2
)

var policyNames = []string{
	policyRandom, policyRandomChoose, policyLeastConn, policyRoundRobin, policyWeightedRoundRobin, policyFirst, policyIPHash,
}

// Selection chooses among the upstreams that are fit.
type Selection struct {
	// Policy is random (the default), random_choose, least_conn, round_robin, weighted_round_robin, first or ip_hash.
	Policy string `json:"policy,omitempty"`

	// Choose is how many upstreams random_choose compares. Default: 2.
	Choose int `json:"choose,omitempty"`
}

// A policy chooses one of the candidates, which come in the config's order. It may shuffle them. All loops share it.
type policy func(candidates []*entry, client netip.Addr) *entry

func (s Selection) compile() (policy, error) {
	switch name := cmp.Or(s.Policy, policyRandom); {
	case s.Choose != 0 && (name != policyRandomChoose || s.Choose < 2):
		return nil, fmt.Errorf("only %s takes a number, of 2 or more; write for example %[1]s 2", policyRandomChoose)
	case name == policyRandom:
		return random, nil
	case name == policyRandomChoose:
		return leastOfSome(cmp.Or(s.Choose, defaultChoose)), nil
	case name == policyLeastConn:
		return leastConnected, nil
	case name == policyRoundRobin, name == policyWeightedRoundRobin:
		return inTurn(), nil
	case name == policyFirst:
		return first, nil
	case name == policyIPHash:
		return byClient, nil
	}
	return nil, fmt.Errorf("%q is not a policy; %s", s.Policy, directive.Suggest(s.Policy, policyNames))
}

func first(candidates []*entry, _ netip.Addr) *entry { return candidates[0] }

func random(candidates []*entry, _ netip.Addr) *entry {
	return holderOf(rand.Uint64N(totalWeight(candidates)), candidates)
}

func inTurn() policy {
	var turns atomic.Uint64
	return func(candidates []*entry, _ netip.Addr) *entry {
		total := totalWeight(candidates)
		ticket := (turns.Add(1) - 1) % total
		if total > uint64(len(candidates)) {
			ticket = ticket * stride(total) % total
		}
		return holderOf(ticket, candidates)
	}
}

// stride is a step that visits each of n tickets once a cycle, and seldom the same holder twice running.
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

func totalWeight(candidates []*entry) (total uint64) {
	for _, u := range candidates {
		total += uint64(u.weight)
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

// leastConnected compares connections per unit of weight, and settles ties by lot.
func leastConnected(candidates []*entry, client netip.Addr) *entry {
	least, tied := math.Inf(1), 0
	for i, u := range candidates {
		load := float64(u.member.open.Load()) / float64(u.weight)
		if load < least {
			least, tied = load, 0
		}
		if load == least {
			candidates[i], candidates[tied] = candidates[tied], u
			tied++
		}
	}
	return random(candidates[:tied], client)
}

func leastOfSome(n int) policy {
	return func(candidates []*entry, client netip.Addr) *entry {
		drawn := min(n, len(candidates))
		for i := range drawn {
			j := i + rand.IntN(len(candidates)-i)
			candidates[i], candidates[j] = candidates[j], candidates[i]
		}
		return leastConnected(candidates[:drawn], client)
	}
}

// byClient is rendezvous hashing: a score depends on the client and the upstream alone,
// so the others' order, number and health change nothing for a client whose best one stays.
func byClient(candidates []*entry, client netip.Addr) (best *entry) {
	var key [24]byte
	*(*[16]byte)(key[8:]) = client.As16()
	highest := math.Inf(-1)
	for _, u := range candidates {
		binary.BigEndian.PutUint64(key[:], u.seed)
		uniform := (float64(xxhash.Sum64(key[:])>>12) + 0.5) / (1 << 52)
		if score := math.Log(uniform) / float64(u.weight); score > highest {
			best, highest = u, score
		}
	}
	return best
}
