package soak_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	soakClients       = 64
	soakStallers      = 4 // more clients, which stop reading in every stream
	soakLeastStreams  = 1000
	soakProgressEvery = time.Minute
	// soakHeapSlack is for tables that stay as large as the crowd made them. It does not grow with the duration.
	soakHeapSlack = 1 << 20
)

// The seed fixes each stream and the order of the faults, but not how they meet in time.
func TestSoakLosesNoByteNoConnectionAndNoResource(t *testing.T) {
	t.Parallel()
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_DURATION"), "10s"))
	harness.Must(t, err)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	harness.Must(t, err)
	t.Logf("seed %d, for %v, race detector: %v", seed, duration, harness.HasRaceDetector(t))

	s := &soak{t: t, seed: seed, rig: startSoakRig(t), counts: map[string]map[string]int{}}
	before := s.warmUp()
	s.rig.restingDescriptors = before.descriptors

	stopDatagrams := s.startDatagrams()
	defer stopDatagrams()
	stopClients := s.startClients()
	defer stopClients()
	s.injectFaults(duration)
	stopClients()
	stopDatagrams()
	t.Logf("%s\n%s", s.progress(), s.totals())
	if t.Failed() {
		return
	}

	for _, service := range soakServices {
		if s.counts["whole"][service.name] == 0 {
			t.Errorf("no stream of %s came through whole", service.name)
		}
	}
	if len(s.counts["whole after a stall"]) == 0 {
		t.Error("no stalled stream came through whole")
	}
	s.rig.LimitDescriptors(soakDescriptors)
	s.rig.rest()
	s.expectUsage(before)
	s.visitEveryService()
	s.rig.Stop()
}

type soak struct {
	t    *testing.T
	seed uint64
	rig  *soakRig

	begun, ended, checkedBytes atomic.Int64

	mu     sync.Mutex
	counts map[string]map[string]int // by the heading in the summary, then by kind
}

func (s *soak) count(heading, kind string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts[heading] == nil {
		s.counts[heading] = map[string]int{}
	}
	s.counts[heading][kind]++
}

func (s *soak) totals() string {
	var lines []string
	for _, heading := range slices.Sorted(maps.Keys(s.counts)) {
		total, kinds := 0, []string{}
		for _, kind := range slices.Sorted(maps.Keys(s.counts[heading])) {
			n := s.counts[heading][kind]
			total, kinds = total+n, append(kinds, fmt.Sprint(kind, " ", n))
		}
		lines = append(lines, fmt.Sprintf("%d %s: %s", total, heading, strings.Join(kinds, ", ")))
	}
	return strings.Join(lines, "\n")
}

func (s *soak) progress() string {
	return fmt.Sprintf("%d streams, %d MiB checked; caddy has %d descriptors and %d MiB resident",
		s.ended.Load(), s.checkedBytes.Load()>>20, s.rig.Descriptors(), s.rig.RSS()>>20)
}

// warmUp returns what caddy uses at rest, once it has set up whatever waits for its first use.
func (s *soak) warmUp() soakUsage {
	s.rig.rest() // From its first reload on, a shared port has a second socket.
	cold := s.rig.usage()
	s.visitEveryService()
	for range 2 * soakLoops { // Each loop makes its TLS buffer at its first handshake, and a shared port takes the loops in turn.
		harness.Must(s.t, harness.Visit(s.rig.doors[2].addr, s.rig.ca.Client("localhost"), "echo\n", "echo\n"))
	}
	s.rig.rest()
	harness.Eventually(s.t, "the first streams' descriptors to be closed", func() bool { return s.rig.Descriptors() <= cold.descriptors })
	return s.rig.usage()
}

func (s *soak) visitEveryService() {
	for i, service := range soakServices {
		stream := s.rig.newStream(rand.New(rand.NewPCG(s.seed, uint64(i))), service)
		if err := stream.run(); err != nil {
			s.t.Fatalf("with no fault about, %v: %v", stream, err)
		}
	}
}

func (s *soak) startClients() (stop func()) {
	var stopped atomic.Bool
	var clients sync.WaitGroup
	for i := range soakClients + soakStallers {
		clients.Go(func() {
			for !stopped.Load() && !s.t.Failed() {
				s.runStream(s.begun.Add(1), i < soakStallers)
			}
		})
	}
	return func() {
		stopped.Store(true)
		clients.Wait()
	}
}

func (s *soak) runStream(number int64, stalls bool) {
	random := rand.New(rand.NewPCG(s.seed, uint64(number)))
	var stream *soakStream
	if stalls {
		stream = s.rig.newStalledStream(random)
	} else {
		stream = s.rig.newStream(random, pickOne(random, soakServices))
	}
	began := time.Now()
	err := stream.run()
	s.checkedBytes.Add(int64(stream.checked))
	s.ended.Add(1)

	switch fault := s.rig.faults.since(began, stream.excuses(err)); {
	case err == nil && stream.ending.abandons():
		s.count("left early", string(stream.ending))
	case err == nil && stalls:
		s.count("whole after a stall", stream.service.name)
	case err == nil:
		s.count("whole", stream.service.name)
	case fault != "":
		s.count("failed by a fault", string(fault))
	default:
		s.t.Errorf("stream %d, %v, after %v: %v\nfaults meanwhile: %q",
			number, stream, time.Since(began), err, s.rig.faults.allSince(began))
	}
}

// injectFaults deals every kind of fault in each round. It goes on past the duration if the machine is too slow for
// that to mean much.
func (s *soak) injectFaults(duration time.Duration) {
	random := rand.New(rand.NewPCG(s.seed, 0))
	began, reported := time.Now(), time.Now()
	for time.Since(began) < duration || s.ended.Load() < soakLeastStreams {
		for _, i := range random.Perm(len(soakSteps)) {
			s.awaitStreams(10 + random.IntN(2*soakClients))
			if s.t.Failed() {
				return
			}
			soakSteps[i].do(s.rig, random)
			s.count(soakSteps[i].heading, soakSteps[i].kind)
			if time.Since(reported) >= soakProgressEvery {
				reported = time.Now()
				s.t.Logf("%v: %s", time.Since(began).Round(time.Second), s.progress())
			}
		}
	}
}

func (s *soak) awaitStreams(n int) {
	target := s.ended.Load() + int64(n)
	harness.Eventually(s.t, "more streams to end", func() bool { return s.ended.Load() >= target || s.t.Failed() })
}

type soakUsage struct{ descriptors, goroutines, heap int }

func (u soakUsage) String() string {
	return fmt.Sprintf("%d descriptors, %d goroutines, %d KiB of live heap", u.descriptors, u.goroutines, u.heap>>10)
}

// usage takes the least of several looks, since each look and each first health check adds a little.
func (r *soakRig) usage() soakUsage {
	least := soakUsage{r.Descriptors(), r.Goroutines(), r.Heap()}
	for range 5 {
		least.descriptors, least.goroutines = min(least.descriptors, r.Descriptors()), min(least.goroutines, r.Goroutines())
	}
	return least
}

func (s *soak) expectUsage(before soakUsage) {
	var after soakUsage
	defer func() {
		s.t.Logf("at rest\nbefore: %v\nafter:  %v", before, after)
		if s.t.Failed() {
			s.t.Log(s.rig.Get("/debug/pprof/goroutine?debug=1"))
		}
	}()
	harness.Eventually(s.t, "descriptors, goroutines and memory to return to where they began", func() bool {
		after = s.rig.usage()
		return after.descriptors <= before.descriptors && after.goroutines <= before.goroutines &&
			after.heap <= before.heap+soakHeapSlack
	})
}

func pickOne[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// anySize is from 1 to 2^bits, and each order of magnitude is as likely as any other.
func anySize(random *rand.Rand, bits int) int { return 1 + random.IntN(1<<random.IntN(bits+1)) }
