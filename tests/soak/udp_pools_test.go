package soak_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// soakLeaveWithin is how long a session may stay on a dead upstream, with a check each second.
const soakLeaveWithin = 5 * time.Second

// soakUDPOptions are those of one server each. All use one pool.
var soakUDPOptions = []string{"", "responses 1", "responses 0", "requests 1", "requests 3\nresponses 0"}

// A poolSoak has a Caddy of its own, since it asks how soon sessions move and the other soak starves the checks of descriptors.
type poolSoak struct {
	*harness.Caddy
	t         *testing.T
	servers   []string
	upstreams []*soakUDPUpstream
	delivered sync.Map // of each datagram that has reached an upstream
	replies   atomic.Int64
}

type soakUDPUpstream struct {
	*harness.UDP
	silent atomic.Bool
}

func TestSoakOfUDPPoolsRepeatsNothingMisdeliversNothingAndLeavesTheDead(t *testing.T) {
	t.Parallel()
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_DURATION"), "10s"))
	harness.Must(t, err)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	harness.Must(t, err)
	random := rand.New(rand.NewPCG(seed, 0))

	s := &poolSoak{t: t}
	for range soakUDPOptions {
		s.servers = append(s.servers, "udp/"+harness.FreeAddr(t))
	}
	for range 4 {
		s.upstreams = append(s.upstreams, s.startUpstream(""))
	}
	s.Caddy = harness.Start(t, s.config(random))
	stop := s.startClients()
	defer stop()

	rounds, slowest := 0, time.Duration(0)
	for began := time.Now(); (time.Since(began) < duration || rounds < 2) && !t.Failed(); rounds++ {
		random.Shuffle(len(s.upstreams), func(i, j int) { s.upstreams[i], s.upstreams[j] = s.upstreams[j], s.upstreams[i] })
		s.Reload(s.config(random))
		slowest = max(slowest, s.loseAnUpstream(rounds%2 == 0))
	}
	stop()
	t.Logf("%d rounds, %d replies; the last session left a dead upstream after %v", rounds, s.replies.Load(), slowest)
	if s.replies.Load() == 0 {
		t.Error("no client had a reply")
	}
	s.WaitMetric(0, "connections_open")
	s.WaitMetric(0, "upstream_connections")
}

// config lists the first two upstreams, and perhaps others.
func (s *poolSoak) config(random *rand.Rand) string {
	var listed []string
	for _, upstream := range s.upstreams[:2+random.IntN(3)] {
		listed = append(listed, upstream.Addr)
	}
	config := fmt.Sprintf("loops %d\npool p %s {\nlb_policy %s\nfail_duration 200ms\nhealth_interval 1s\nhealth_timeout 1s\nhealth_send check\nhealth_expect check\n}\n",
		1+random.IntN(4), strings.Join(listed, " "), pickOne(random, []string{"random", "round_robin"}))
	for i, options := range soakUDPOptions {
		config += fmt.Sprintf("%s {\nidle_timeout 2s\nproxy pool p {\n%s\n}\n}\n", s.servers[i], options)
	}
	return harness.Appf("%s", config)
}

// startUpstream echoes, unless it is silent or the datagram is one-way.
func (s *poolSoak) startUpstream(address string) *soakUDPUpstream {
	u := &soakUDPUpstream{UDP: harness.ListenUDP(s.t, address)}
	go func() {
		for buffer := make([]byte, 100); ; {
			n, from, err := u.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			datagram := string(buffer[:n])
			if _, again := s.delivered.LoadOrStore(datagram, nil); again && datagram != "check" {
				s.t.Errorf("%q was delivered twice", datagram)
			}
			if !u.silent.Load() && !strings.HasPrefix(datagram, "one-way") {
				u.WriteToUDPAddrPort(buffer[:n], from)
			}
		}
	}()
	return u
}

// loseAnUpstream kills or silences the first, and brings it back once its sessions have left. It returns how long they took.
func (s *poolSoak) loseAnUpstream(silence bool) time.Duration {
	victim := s.upstreams[0]
	sessions := func() float64 { return s.Metric("upstream_connections", `upstream="`+victim.Addr+`"`) }
	harness.Eventually(s.t, "sessions on the upstream that is to die", func() bool { return sessions() > 0 })
	victim.silent.Store(silence)
	if !silence {
		victim.Close()
	}
	died, lastSeen := time.Now(), time.Duration(0)
	harness.Eventually(s.t, "the sessions to leave a dead upstream", func() bool {
		asked := time.Since(died)
		if sessions() == 0 {
			return s.Metric("upstream_healthy", `upstream="`+victim.Addr+`"`) == 0
		}
		lastSeen = asked
		return false
	})
	if lastSeen > soakLeaveWithin {
		s.t.Errorf("a session was on a dead upstream after %v; silenced: %v", lastSeen, silence)
	}
	victim.silent.Store(false)
	if !silence {
		s.upstreams[0] = s.startUpstream(victim.Addr)
	}
	return lastSeen
}

// startClients gives each server clients that keep their port, and some that often take a new one.
func (s *poolSoak) startClients() (stop func()) {
	var (
		stopped atomic.Bool
		clients sync.WaitGroup
		ports   atomic.Int64
	)
	for i, server := range s.servers {
		kind := "query"
		if strings.Contains(soakUDPOptions[i], "responses 0") {
			kind = "one-way"
		}
		for _, datagramsOfPort := range []int{1 << 30, 1 << 30, 1 << 30, 20, 3} {
			clients.Go(func() {
				for !stopped.Load() {
					s.runClient(server, fmt.Sprint(kind, " ", ports.Add(1), " "), datagramsOfPort, &stopped)
				}
			})
		}
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		clients.Wait()
	})
}

// runClient sends numbered datagrams from one port. Each reply must be to one of them, and must come once.
func (s *poolSoak) runClient(server, prefix string, datagrams int, stopped *atomic.Bool) {
	client := harness.DialUDP(s.t, server)
	// A port is given up only once its session has ended, or the next client could get it, and rightly that session's replies.
	defer time.AfterFunc(10*time.Second, func() { client.Close() })
	answered := map[string]bool{}
	for n := 0; n < datagrams && !stopped.Load(); n++ {
		client.Write(fmt.Append(nil, prefix, n))
		for {
			reply, _, err := client.Within(20 * time.Millisecond)
			if err != nil {
				break
			}
			if !strings.HasPrefix(reply, prefix) || answered[reply] {
				s.t.Errorf("the client of %q got %q; for the second time: %v", prefix, reply, answered[reply])
			}
			answered[reply] = true
			s.replies.Add(1)
		}
	}
}
