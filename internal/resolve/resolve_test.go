package resolve_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
)

// A server answers each question of a type with its addresses, or else with SERVFAIL if they are "fail".
type server struct {
	sync.Mutex
	a, aaaa string
	gate    chan struct{} // if set, holds the answers until it is closed
}

func (s *server) set(a, aaaa string) {
	s.Lock()
	defer s.Unlock()
	s.a, s.aaaa = a, aaaa
}

func (s *server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	if s.gate != nil {
		<-s.gate
	}
	s.Lock()
	defer s.Unlock()
	reply, question := new(dns.Msg).SetReply(query), query.Question[0]
	reply.Authoritative = true
	for text := range strings.FieldsSeq(map[uint16]string{dns.TypeA: s.a, dns.TypeAAAA: s.aaaa}[question.Qtype]) {
		if text == "fail" {
			reply.Rcode = dns.RcodeServerFailure
			break
		}
		record, _ := dns.NewRR(fmt.Sprint(question.Name, " ", dns.TypeToString[question.Qtype], " ", text))
		reply.Answer = append(reply.Answer, record)
	}
	w.WriteMsg(reply)
}

func queryOf(t testing.TB, servers ...*server) resolve.Query {
	var addresses []string
	for _, s := range servers {
		conn, err := net.ListenPacket("udp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		go dns.ActivateAndServe(nil, conn, s)
		addresses = append(addresses, conn.LocalAddr().String())
	}
	parsed, _ := resolve.ParseServers(addresses)
	return resolve.Query{Host: "db.test.", Servers: parsed}
}

func newCache(t testing.TB) *resolve.Cache {
	c := resolve.New(resolve.Options{})
	t.Cleanup(c.Close)
	return c
}

func watch(t *testing.T, c *resolve.Cache, q resolve.Query) *resolve.Watch {
	w := c.Watch(q, time.Millisecond, func() {})
	t.Cleanup(w.Stop)
	return w
}

// expect waits for an answer with these addresses in any order, and with or without an error.
func expect(t *testing.T, w *resolve.Watch, failing bool, addresses ...string) {
	t.Helper()
	looptest.Eventually(t, fmt.Sprint("the answer is ", addresses), func() bool {
		a := w.Answer()
		if a == nil || (a.Err != nil) != failing || len(a.Addresses) != len(addresses) {
			return false
		}
		return !slices.ContainsFunc(a.Addresses, func(ip netip.Addr) bool { return !slices.Contains(addresses, ip.String()) })
	})
}

func TestAnIPVersionWhoseQueryFailsKeepsItsAddressesWhileTheOtherChanges(t *testing.T) {
	s := &server{a: "10.0.0.1", aaaa: "fd00::1"}
	w := watch(t, newCache(t), queryOf(t, s))
	expect(t, w, false, "10.0.0.1", "fd00::1")
	s.set("10.0.0.2", "fail")
	expect(t, w, true, "10.0.0.2", "fd00::1")
	s.set("10.0.0.2", "")
	expect(t, w, false, "10.0.0.2")
	s.set("", "")
	expect(t, w, true)
	if got := fmt.Sprint(w.Addresses()); got != "[10.0.0.2]" {
		t.Errorf("a name that has gone is dialled at %s", got)
	}
}

func TestAServerThatFailsOneQueryAndHasNothingForTheOtherGivesWayToTheNext(t *testing.T) {
	w := watch(t, newCache(t), queryOf(t, &server{a: "fail"}, &server{a: "10.0.0.2"}))
	looptest.Eventually(t, "a lookup has ended", func() bool { return w.Answer() != nil })
	if a := w.Answer(); a.Err != nil {
		t.Error(a.Err)
	}
}

func TestAHeldAddressLeavesWhenItsTimeIsUp(t *testing.T) {
	s := &server{a: "10.0.0.1"}
	q := queryOf(t, s)
	q.Hold = 300 * time.Millisecond
	w := watch(t, newCache(t), q)
	expect(t, w, false, "10.0.0.1")
	seen := w.Answer().Seen["10.0.0.1"]
	s.set("10.0.0.2", "")
	expect(t, w, false, "10.0.0.2")
	if held := time.Since(seen); held < q.Hold {
		t.Errorf("it was held for %v", held)
	}
}

type future struct {
	addresses []netip.Addr
	leave     func([]netip.Addr, error)
}

func (f *future) SetResult(addresses []netip.Addr)               { f.addresses = addresses }
func (f *future) PostResult([]netip.Addr, error)                 {}
func (f *future) AddDoneCallback(done func([]netip.Addr, error)) { f.leave = done }

func TestANameThatTakesLongerThanItsFirstDialStillResolves(t *testing.T) {
	s, c := &server{a: "10.0.0.1", gate: make(chan struct{})}, newCache(t)
	impatient := new(future)
	c.Resolve(queryOf(t, s), impatient)
	impatient.leave(nil, nil)
	close(s.gate)
	looptest.Eventually(t, "the answer is in the cache", func() bool { return len(c.Export()) == 1 })
}

func TestAKnownNameIsResolvedWithNoAllocation(t *testing.T) {
	q, c, f := queryOf(t, &server{a: "10.0.0.1"}), newCache(t), new(future)
	c.Resolve(q, new(future))
	looptest.Eventually(t, "the answer is in the cache", func() bool { return len(c.Export()) == 1 })
	if n := testing.AllocsPerRun(1000, func() { c.Resolve(q, f) }); n > 0 || len(f.addresses) != 1 {
		t.Errorf("%v allocations gave %v", n, f.addresses)
	}
}
