package upstream

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
)

// poolOf returns a pool of checked entries that are up, and belong to no process.
func poolOf(policy string, weights ...int) *Pool {
	p := new(Pool)
	p.policy, _ = Selection{Policy: policy}.compile()
	for i, weight := range weights {
		e := &entry{pool: p, weight: weight, member: new(member), monitor: new(monitor), passive: new(passive)}
		e.target.name = fmt.Sprint("upstream-", i)
		e.seed = xxhash.Sum64String(e.target.name)
		setHealth(e, Up)
		p.listed = append(p.listed, e)
	}
	p.takeSnapshot()
	rebuild(p)
	return p
}

func setHealth(e *entry, health Health) {
	e.monitor.verdict.Store(&verdict{health: health})
	e.pool.changes.Add(1)
}

func rebuild(p *Pool) { p.index.Store(p.buildIndex(new(index))) }

// chooseFor takes a client's number, which gives its address.
func chooseFor(p *Pool, client int) choice {
	c := chooser{Pool: p, key: netip.AddrFrom4([4]byte{10, byte(client >> 16), byte(client >> 8), byte(client)}).As16(), patient: true}
	return c.choose()
}

// eachSize runs a test with a pool that is scanned and with one that is indexed. The weights are repeated to fill it.
func eachSize(t *testing.T, policies []string, weights []int, test func(*testing.T, *Pool)) {
	for _, policy := range policies {
		for _, repeats := range []int{2, 40} {
			t.Run(fmt.Sprint(policy, "/", repeats*len(weights)), func(t *testing.T) {
				test(t, poolOf(policy, slices.Repeat(weights, repeats)...))
			})
		}
	}
}

var (
	weighing    = []string{policyRandom, policyLeastConn, policyWeightedRoundRobin, policyIPHash}
	allPolicies = append([]string{policyFirst, policyRandomChoose}, weighing...)
)

func TestPoliciesShareConnectionsByWeightAndAllocateNothing(t *testing.T) {
	eachSize(t, weighing, []int{0, 1, 3, 6}, func(t *testing.T, p *Pool) {
		const clients = 20_000
		client, byWeight := 0, new([7]float64)
		allocations := testing.AllocsPerRun(clients-1, func() {
			client++
			e := chooseFor(p, client).entry
			e.member.open.Add(1)
			byWeight[e.weight]++
		})
		if allocations > 0 || byWeight[0] > 0 {
			t.Errorf("a choice allocates %v times, and weight 0 got %v clients", allocations, byWeight[0])
		}
		for _, weight := range []int{1, 3, 6} {
			if share := byWeight[weight] / clients; math.Abs(share-float64(weight)/10) > 0.025 { // seven standard deviations
				t.Errorf("the weight %d of 10 has a share of %.3f", weight, share)
			}
		}
	})
}

func TestEachCycleOfTurnsIsExactForAnyWeights(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		weights := make([]int, 1+random.IntN(2*maxScanned))
		for i := range weights {
			weights[i] = 1 + random.IntN(9)
		}
		p := poolOf(policyWeightedRoundRobin, weights...)
		for range totalWeight(p.listed) {
			chooseFor(p, 0).entry.member.open.Add(1)
		}
		for _, e := range p.listed {
			if turns := e.member.open.Load(); turns != int64(e.weight) {
				t.Fatalf("among %v, a weight of %d had %d turns", weights, e.weight, turns)
			}
		}
	}
}

func TestTheOnlyUsableUpstreamIsFoundWhetherOrNotTheIndexHasCaughtUp(t *testing.T) {
	eachSize(t, allPolicies, []int{1, 1}, func(t *testing.T, p *Pool) {
		for _, e := range p.listed {
			setHealth(e, Down)
		}
		for _, only := range []*entry{p.listed[3], p.listed[0], p.listed[2]} {
			for _, health := range []Health{Up, Down} {
				setHealth(only, health)
				for range 2 {
					if got := chooseFor(p, 1).entry; health == Up && got != only || health == Down && got != nil {
						t.Fatalf("with one upstream %s and the rest down, the choice is %p", health, got)
					}
					rebuild(p)
				}
			}
		}
	})
}

func TestABackupIsChosenOnlyWhenTheOthersAreFullFailingOrDown(t *testing.T) {
	eachSize(t, allPolicies, []int{1, 1}, func(t *testing.T, p *Pool) {
		backup := p.listed[0]
		backup.priority = backupPriority
		for i, e := range p.listed[1:] {
			if rebuild(p); chooseFor(p, i).entry == backup {
				t.Fatalf("the backup was chosen with %d others left", len(p.listed)-1-i)
			}
			switch i % 3 {
			case 0:
				e.limit = 1
				e.member.open.Add(1)
			case 1:
				e.passive.outage.Store(new(outage))
			default:
				setHealth(e, Down)
			}
		}
		if rebuild(p); chooseFor(p, 0).entry != backup {
			t.Error("the backup was not chosen")
		}
	})
}

func TestHashingIgnoresOrderAndMovesOnlyALostUpstreamsClients(t *testing.T) {
	eachSize(t, []string{policyIPHash}, []int{1, 2, 3}, func(t *testing.T, p *Pool) {
		var before []*entry
		for client := range 5000 {
			before = append(before, chooseFor(p, client).entry)
		}
		lost := before[0]
		setHealth(lost, Down)
		slices.Reverse(p.listed)
		p.takeSnapshot()
		rebuild(p)
		for client, was := range before {
			if is := chooseFor(p, client).entry; is == lost || is != was && was != lost {
				t.Fatalf("client %d went to %s, and now to %s", client, was.target.name, is.target.name)
			}
		}
	})
}

func TestASlowStartGivesAShareThatGrowsWithTime(t *testing.T) {
	eachSize(t, weighing, []int{1, 1}, func(t *testing.T, p *Pool) {
		p.policy.slowStart = 100 * time.Hour
		for grown, want := range map[int][2]float64{1: {0, 0.03}, 50: {0.25, 0.42}, 101: {0.46, 0.54}} {
			for i, e := range p.listed {
				if e.member.open.Store(0); i%2 == 0 {
					e.monitor.upAt.Store(int64(now() - time.Duration(grown)*time.Hour))
				}
			}
			const clients = 10_000
			starting := 0.0
			for client := range clients {
				e := chooseFor(p, client).entry
				if e.member.open.Add(1); e.upAt() != 0 {
					starting++
				}
			}
			if share := starting / clients; share < want[0] || share > want[1] {
				t.Errorf("half the upstreams, %d%% through their start, have a share of %.3f", grown, share)
			}
		}
	})
}

func BenchmarkChoose(b *testing.B) {
	for _, policy := range allPolicies {
		for _, down := range []float64{0, 50, 90, 99.99, 100} {
			for _, size := range []int{10, 10_000} {
				b.Run(fmt.Sprintf("%s/down=%v%%/members=%d", policy, down, size), func(b *testing.B) {
					p := poolOf(policy, slices.Repeat([]int{1, 2}, size/2)...)
					for _, i := range rand.Perm(size)[:int(down*float64(size)/100)] {
						setHealth(p.listed[i], Down)
					}
					rebuild(p)
					for client := 0; b.Loop(); client++ {
						chooseFor(p, client)
					}
				})
			}
		}
	}
}

// Only a scan allocates in a large pool, so allocations count the scans.
func TestAClientThatEveryUpstreamFailsTriesEachOnceAndSeldomScans(t *testing.T) {
	const size, backups = 2000, 1000
	for _, policy := range allPolicies {
		p := poolOf(policy, slices.Repeat([]int{1}, size)...)
		for _, e := range p.listed[:backups] {
			e.priority = backupPriority
		}
		rebuild(p)
		c := chooser{Pool: p, round: &round{tried: make(map[*entry]bool, size)}, patient: true}
		scans := 0
		for i := range size {
			var e *entry
			if testing.AllocsPerRun(1, func() { e = c.choose().entry }) > 0 {
				scans++
			}
			if e == nil || c.round.tried[e] || (e.priority > 0) != (i >= size-backups) {
				t.Fatalf("%s: choice %d is none, a repeat, or of the wrong priority", policy, i)
			}
			if policy == policyFirst && e != p.listed[(i+backups)%size] {
				t.Fatalf("first: choice %d is %s", i, e.target.name)
			}
			c.round.tried[e] = true
		}
		if c.choose().entry != nil || scans > 2*maxScanned {
			t.Errorf("%s: an upstream was left, or %d scans are too many", policy, scans)
		}
	}
}
