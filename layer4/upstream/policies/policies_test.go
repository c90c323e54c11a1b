package policies_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/policies"
)

// A choice allows all candidates, unless it has a function that says otherwise.
type choice struct {
	client *layer4.Client
	allows func(int) bool
	open   map[int]float64
}

func (c choice) Client() *layer4.Client    { return c.client }
func (c choice) Allows(i int) bool         { return c.allows == nil || c.allows(i) }
func (c choice) Connections(i int) float64 { return c.open[i] }
func (choice) SetHash(uint64)              {}

func client(n int) *layer4.Client {
	return &layer4test.NewConn(nil, fmt.Sprintf("10.%d.%d.%d:1000", n>>16, n>>8&255, n&255)).Client
}

// candidates have the given weights, over and over.
func candidates(n int, weights ...int) (all []upstream.Candidate) {
	for i := range n {
		all = append(all, upstream.Candidate{Address: fmt.Sprint("host", i, ":80"), Weight: weights[i%len(weights)]})
	}
	return all
}

func eachPolicy(t *testing.T, test func(*testing.T, upstream.Policy)) {
	for _, policy := range []upstream.Policy{
		new(policies.Random), new(policies.RandomChoose), new(policies.LeastConn), new(policies.RoundRobin),
		new(policies.WeightedRoundRobin), new(policies.First), new(policies.IPHash),
	} {
		t.Run(fmt.Sprintf("%T", policy), func(t *testing.T) { test(t, policy) })
	}
}

func TestEachPolicyFindsTheOnlyAllowedCandidateOrSaysThatThereIsNone(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy upstream.Policy) {
		for _, all := range [][]upstream.Candidate{candidates(1, 1), candidates(3, 1, 10_000), candidates(1000, 1), candidates(1000, 1, 7)} {
			selector := policy.Selector(all)
			for _, only := range []int{-1, 0, len(all) / 2, len(all) - 1} {
				if got := selector.Select(choice{client: client(1), allows: func(i int) bool { return i == only }}); got != only {
					t.Errorf("of %d candidates it chose %d, want %d", len(all), got, only)
				}
			}
		}
	})
}

func TestWeightsHoldAmongTheAllowedHoweverHeavyTheOthersAre(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy upstream.Policy) {
		if !policy.Traits().Weighted {
			return
		}
		for _, heavy := range []int{1, 10_000} {
			const clients = 8000
			selector, got := policy.Selector(candidates(3, 1, heavy, 3)), 0
			for n := range clients {
				if selector.Select(choice{client: client(n), allows: func(i int) bool { return i != 1 }}) == 0 {
					got++
				}
			}
			if math.Abs(float64(got)-clients/4) > 300 { // nearly eight standard deviations
				t.Errorf("beside a weight of %d, weight 1 of 4 got %d of %d clients", heavy, got, clients)
			}
		}
	})
}

func TestRoundRobinGivesNobodyTheTurnsOfThoseThatItSkips(t *testing.T) {
	selector := new(policies.RoundRobin).Selector(candidates(200, 1))
	var got []int
	for range 6 {
		got = append(got, selector.Select(choice{allows: func(i int) bool { return i == 0 || i == 150 || i == 151 }}))
	}
	if want := []int{0, 150, 151, 0, 150, 151}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLeastConnIsExactAtEverySize(t *testing.T) {
	for _, n := range []int{3, 64, 65, 1000} {
		selector, c := new(policies.LeastConn).Selector(candidates(n, 1)), choice{open: map[int]float64{}}
		for range n {
			c.open[selector.Select(c)]++
		}
		if len(c.open) != n {
			t.Errorf("%d clients went to %d of %[1]d upstreams", n, len(c.open))
		}
	}
}

func TestHashingMovesOnlyTheShareOfAnUpstreamThatJoinsOrLeaves(t *testing.T) {
	for _, n := range []int{2, 64, 99, 1000} {
		all := candidates(n+1, 1, 2)
		without, with := new(policies.IPHash).Selector(all[:n]), new(policies.IPHash).Selector(all)
		for number := range 1000 {
			c := choice{client: client(number)}
			if before, after := without.Select(c), with.Select(c); after != before && after != n {
				t.Fatalf("beside %d upstreams, one more moved a client from %d to %d", n, before, after)
			}
		}
	}
}

// Instances of different versions must send a client to the same upstream.
func TestHashingKeepsItsScores(t *testing.T) {
	all := candidates(40, 1, 1, 2, 50)
	selector := new(policies.IPHash).Selector(all)
	for number := range 1000 {
		c := choice{client: client(number)}
		ip := c.client.RemoteAddr().Addr().As16()
		want, highest := 0, math.Inf(-1)
		for i, candidate := range all {
			hash := xxhash.Sum64(append(binary.BigEndian.AppendUint64(nil, xxhash.Sum64String(candidate.Address)), ip[:]...))
			if score := math.Log((float64(hash>>12)+0.5)/(1<<52)) / float64(candidate.Weight); score > highest {
				want, highest = i, score
			}
		}
		if got := selector.Select(c); got != want {
			t.Fatalf("client %d went to %d, want %d", number, got, want)
		}
	}
}
