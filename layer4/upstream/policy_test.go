package upstream

import (
	"math"
	"net/netip"
	"slices"
	"testing"
)

func weighted(weights ...int) (upstreams []*entry) {
	for i, weight := range weights {
		upstreams = append(upstreams, &entry{weight: weight, seed: uint64(i), member: new(member)})
	}
	return upstreams
}

func TestPoliciesShareConnectionsByWeightAndAllocateNothing(t *testing.T) {
	const clients = 20_000
	for _, name := range []string{policyRandom, policyLeastConn, policyWeightedRoundRobin, policyIPHash} {
		choose, _ := Selection{Policy: name}.compile()
		upstreams := weighted(1, 3, 6)
		candidates, client := slices.Clone(upstreams), netip.MustParseAddr("10.0.0.0")
		allocations := testing.AllocsPerRun(clients-1, func() {
			client = client.Next()
			choose(candidates, client).member.open.Add(1)
		})
		if allocations > 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
		for _, u := range upstreams {
			if share := float64(u.member.open.Load()) / clients; math.Abs(share-float64(u.weight)/10) > 0.025 { // seven standard deviations
				t.Errorf("%s gives the weight %d of 10 a share of %.3f", name, u.weight, share)
			}
		}
	}
}

func TestEachCycleOfTurnsIsExactForAnyWeights(t *testing.T) {
	for a := 1; a <= 20; a++ {
		for b := 1; b <= 20; b++ {
			choose, upstreams, firsts := inTurn(), weighted(a, b), 0
			for range a + b {
				if choose(upstreams, netip.Addr{}) == upstreams[0] {
					firsts++
				}
			}
			if firsts != a {
				t.Errorf("of %d and %d, the first had %d turns", a, b, firsts)
			}
		}
	}
}
