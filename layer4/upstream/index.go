package upstream

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// maxScanned is the largest pool whose every entry is looked at for each client.
	maxScanned = 64
	// maxDraws from an index may fail, before the pool is scanned after all.
	maxDraws = 16

	hashSlots = 1 << 17
)

// An index lets a policy choose from a large pool at a cost that does not grow with it. It may be
// a moment old, so what is drawn from it is checked. It does not change.
type index struct {
	changes   uint64 // the pool's, when it was built
	snapshot  *snapshot
	available int
	exhausted bool // none is available, and none is undecided

	// The entries of the best rank, in a pool of over maxScanned.
	rank    rank
	entries []*entry
	ends    []uint64 // an entry holds the tickets from the one before's end to its own
	guide   []int32  // the holder of the first ticket of each equal share of them
	stride  uint64
	slots   []int32 // for hashing
}

func (p *Pool) buildIndex(before *index) *index {
	x := &index{changes: p.changes.Load(), rank: unusableRank}
	s := p.snapshot.Load()
	x.snapshot = s
	for _, e := range s.entries {
		if e.available() {
			x.available++
		}
		r := e.rank()
		if r < x.rank {
			x.rank, x.entries = r, x.entries[:0]
		}
		if r == x.rank && r != unusableRank && len(s.entries) > maxScanned {
			x.entries = append(x.entries, e)
		}
	}
	x.exhausted = x.available == 0 && (before.exhausted || x.rank >= failingRank && s.awaited == unusableRank)
	switch {
	case len(x.entries) == 0:
	case p.policy.kind != byHash:
		x.dealTickets()
	case slices.Equal(x.entries, before.entries):
		x.slots = before.slots
	default:
		x.dealSlots()
	}
	return x
}

func (x *index) dealTickets() {
	n, total := uint64(len(x.entries)), uint64(0)
	for _, e := range x.entries {
		total += uint64(e.weight)
		x.ends = append(x.ends, total)
	}
	holder := int32(0)
	for share := range n {
		for x.ends[holder] <= share*total/n {
			holder++
		}
		x.guide = append(x.guide, holder)
	}
	x.stride = stride(total, len(x.entries))
}

func (x *index) tickets() uint64 { return x.ends[len(x.ends)-1] }

func (x *index) holderOf(ticket uint64) *entry {
	holder := x.guide[ticket*uint64(len(x.guide))/x.tickets()]
	for x.ends[holder] <= ticket {
		holder++
	}
	return x.entries[holder]
}

// dealSlots has each entry visit slots at random, at a rate that is its weight, and gives each slot to its first visitor.
// The visits depend on the entry alone. So instances agree, and an entry that leaves gives up only its own slots.
func (x *index) dealSlots() {
	x.slots = make([]int32, hashSlots)
	first := slices.Repeat([]float64{math.Inf(1)}, hashSlots)
	visitors, visits := make([]rand.PCG, len(x.entries)), make([]float64, len(x.entries))
	for i, e := range x.entries {
		visitors[i].Seed(e.seed, e.seed)
		visits[i] = float64(e.seed>>11) / (1 << 53)
	}
	step := hashSlots / float64(totalWeight(x.entries))
	for until, left := step, hashSlots; left > 0; until += step {
		for i, e := range x.entries {
			for ; visits[i] < until*float64(e.weight); visits[i]++ {
				slot, at := visitors[i].Uint64()%hashSlots, visits[i]/float64(e.weight)
				if math.IsInf(first[slot], 1) {
					left--
				}
				if at < first[slot] {
					first[slot], x.slots[slot] = at, int32(i)
				}
			}
		}
	}
}

// draw is the policy's choice, or after that its next one.
func (x *index) draw(p *policy, key *hashKey, n int) *entry {
	switch p.kind {
	case inOrder:
		return x.entries[min(n, len(x.entries)-1)]
	case inTurn:
		return x.holderOf(p.nextTicket(x.tickets(), x.stride))
	case byHash:
		return x.entries[x.slots[key.hash(uint64(n))%hashSlots]]
	case byLoad:
		best := x.holderOf(rand.Uint64N(x.tickets()))
		for range max(p.compared, 2) - 1 {
			if other := x.holderOf(rand.Uint64N(x.tickets())); p.load(other) < p.load(best) {
				best = other
			}
		}
		return best
	}
	return x.holderOf(rand.Uint64N(x.tickets()))
}
