package soak_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	soakSessions = 4
	// soakQueryWait is how long a one-shot client waits before the next begins. Its answer may still come later.
	soakQueryWait = 200 * time.Millisecond
)

// soakUDP is the rig's two UDP servers: one for sessions that last, and one for single queries.
type soakUDP struct {
	lasting, oneShot string
	upstream, dead   string
}

// startUDP starts an upstream that answers with the address that it sees, a newline and the datagram.
func (r *soakRig) startUDP() {
	upstream := harness.AnswerUDP(r.t, "", func(datagram string, from netip.AddrPort) string { return from.String() + "\n" + datagram })
	r.udp = soakUDP{"udp/" + harness.FreeAddr(r.t), "udp/" + harness.FreeAddr(r.t), upstream.Addr, harness.FreeAddr(r.t)}
}

func (u soakUDP) servers() string {
	return fmt.Sprintf("%s {\nlog\nidle_timeout 5m\nproxy %s\n}\n%s {\nlog\nproxy %s %[2]s {\nresponses 1\nfail_duration 100ms\n}\n}",
		u.lasting, u.upstream, u.oneShot, u.dead)
}

func randomDatagram(random *rand.Rand, size int) string {
	datagram := make([]byte, size)
	for i := range datagram {
		datagram[i] = byte(random.Uint32())
	}
	return string(datagram)
}

// startDatagrams sends until stop, which then ends the sessions. No fault excuses anything in a
// session that is open. A new one may find no descriptor, and then its datagram must be counted as dropped.
func (s *soak) startDatagrams() (stop func()) {
	var stopped atomic.Bool
	var clients sync.WaitGroup
	going := func() bool { return !stopped.Load() && !s.t.Failed() }
	for i, client := range s.establishSessions() {
		source, random := client.Ask(""), rand.New(rand.NewPCG(s.seed, uint64(i)))
		clients.Go(func() {
			for going() {
				s.sendBurst(client, source, random)
			}
		})
	}
	unanswered := map[*harness.UDP]string{}
	clients.Go(func() {
		for random := rand.New(rand.NewPCG(s.seed, soakSessions)); going(); time.Sleep(5 * time.Millisecond) {
			client, query := harness.DialUDP(s.t, s.rig.udp.oneShot), randomDatagram(random, anySize(random, 10))
			client.Write([]byte(query))
			if !s.answered(client, query, soakQueryWait) {
				unanswered[client] = query
			}
		}
	})
	return func() { // not a sync.OnceFunc, which turns a test's Fatal into a panic
		again := stopped.Swap(true)
		clients.Wait()
		if !again && !s.t.Failed() {
			s.rig.LimitDescriptors(soakDescriptors)
			s.accountFor(unanswered)
			s.rig.closeSessions()
		}
	}
}

// establishSessions returns clients whose next datagram establishes their session. Until then it may be evicted.
func (s *soak) establishSessions() (clients []*harness.UDP) {
	for range soakSessions {
		client := harness.DialUDP(s.t, s.rig.udp.lasting)
		client.Ask("")
		clients = append(clients, client)
	}
	time.Sleep(time.Second) // only age establishes a session
	return clients
}

// sendBurst sends runs of equal and of mixed sizes, few enough for the smallest socket buffer that Linux gives by default.
func (s *soak) sendBurst(client *harness.UDP, source string, random *rand.Rand) {
	var burst []string
	for size, room := 0, 16<<10; len(burst) < 16 && room > 0; room -= size {
		if random.IntN(3) == 0 {
			size = anySize(random, 14) - 1
		}
		burst = append(burst, randomDatagram(random, size))
		client.Write([]byte(burst[len(burst)-1]))
	}
	for i, sent := range burst {
		if got, _, err := client.Within(harness.Patience); got != source+sent {
			s.t.Errorf("datagram %d of a burst from %q came back as %.40q, %v; faults: %q", i, source, got, err, s.rig.faults.allSince(time.Time{}))
			return
		}
		s.count("datagrams", "in lasting sessions")
	}
	time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
}

func (s *soak) answered(client *harness.UDP, query string, patience time.Duration) bool {
	answer, _, err := client.Within(patience)
	if err != nil {
		return false
	}
	if _, echoed, _ := strings.Cut(answer, "\n"); echoed != query {
		s.t.Errorf("the query %.40q got the answer %.40q", query, answer)
	}
	client.Close()
	s.count("datagrams", "one-shot")
	return true
}

// accountFor wants a reason for each query that has no answer. That of an evicted session may
// have been sent already. It is then no drop, and its answer finds the port closed.
func (s *soak) accountFor(unanswered map[*harness.UDP]string) {
	closes := func(cause string) float64 {
		return s.rig.Metric("closes_total", s.rig.udp.oneShot, `cause="`+cause+`"`)
	}
	var refused, evicted, dropped float64
	defer func() {
		s.t.Logf("%d queries had no answer; %v sessions found no descriptor, %v gave theirs up and %v found no upstream; %v drops",
			len(unanswered), refused, evicted, closes("upstream_unavailable"), dropped)
	}()
	harness.Eventually(s.t, "each query to be answered, or its loss counted", func() bool {
		for client, query := range unanswered {
			if s.answered(client, query, time.Millisecond) {
				delete(unanswered, client)
			}
		}
		refused, evicted, dropped = closes("over_limit"), closes("evicted"), s.rig.Metric("datagrams_dropped_total")
		return refused+evicted == float64(len(unanswered)) && refused <= dropped && dropped <= refused+evicted
	})
	for range unanswered {
		s.count("datagrams", "lost for want of a descriptor")
	}
}

func (r *soakRig) closeSessions() {
	var open struct{ Connections []struct{ ID int } }
	r.GetJSON("/ioloop/connections?network=udp", &open)
	if len(open.Connections) != soakSessions {
		r.t.Errorf("%d sessions are open, where %d should be", len(open.Connections), soakSessions)
	}
	for _, session := range open.Connections {
		r.Operate("close", fmt.Sprint(session.ID))
	}
}
