//go:build linux

package eventloop_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// silentName is a name about which a mockDNS never answers.
const silentName = "silent.test"

type mockDNS struct {
	conn net.PacketConn

	mu      sync.Mutex
	records map[string][]string
	asked   map[string]int // for IPv4 addresses
}

func startDNS(t *testing.T) *mockDNS {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	dns := &mockDNS{conn: conn, records: map[string][]string{}, asked: map[string]int{}}
	go dns.serve()
	return dns
}

func (dns *mockDNS) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "udp", dns.conn.LocalAddr().String())
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() }) // package net would read on until its own timeout
		}
		return conn, err
	}}
}

func (dns *mockDNS) set(name string, addresses ...string) {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	dns.records[name] = addresses
}

func (dns *mockDNS) queries(name string) int {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	return dns.asked[name]
}

func (dns *mockDNS) serve() {
	packet := make([]byte, 1500)
	for {
		n, from, err := dns.conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var message dnsmessage.Message
		if message.Unpack(packet[:n]) == nil && dns.answer(&message) {
			reply, _ := message.Pack()
			_, _ = dns.conn.WriteTo(reply, from)
		}
	}
}

func (dns *mockDNS) answer(message *dnsmessage.Message) bool {
	dns.mu.Lock()
	defer dns.mu.Unlock()
	question := message.Questions[0]
	name := strings.TrimSuffix(question.Name.String(), ".")
	if question.Type == dnsmessage.TypeA {
		dns.asked[name]++
	}
	message.Response, message.Authoritative = true, true
	if dns.records[name] == nil {
		message.RCode = dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
	for _, text := range dns.records[name] {
		switch ip := netip.MustParseAddr(text); {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
	return name != silentName
}

func loopWithDNS(t *testing.T) (*eventloop.Loop, *mockDNS) {
	dns := startDNS(t)
	return looptest.StartWith(t, eventloop.Options{Resolver: dns.resolver()}), dns
}

func portOf(ln net.Listener) string {
	_, port, _ := net.SplitHostPort(ln.Addr().String())
	return port
}

// reached dials, and returns the IP address that took the connection.
func reached(t *testing.T, loop *eventloop.Loop, network, address string) string {
	t.Helper()
	s, err := dialFrom(t, loop, eventloop.Dialer{}, network, address)
	succeed(t, err)
	looptest.Do(t, loop, func() { s.Abort(eventloop.CauseKilled, nil) })
	return s.RemoteAddr().Addr().String()
}

func TestAnUnknownNameIsADNSError(t *testing.T) {
	loop, _ := loopWithDNS(t)
	_, err := dialFrom(t, loop, eventloop.Dialer{}, "tcp", "unknown.test:1")
	if failure, ok := errors.AsType[*net.DNSError](err); !ok || !failure.IsNotFound {
		t.Errorf("the dial ended with %v", err)
	}
}

func TestDialsToOneNameShareALookup(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.set("db.test", "127.0.0.1")
	address, outcomes := "db.test:"+portOf(netListen(t, "tcp", "127.0.0.1:0")), make(chan error, 20)
	looptest.Do(t, loop, func() {
		first := eventloop.Dialer{}.Dial(loop, "tcp", address)
		for range cap(outcomes) {
			eventloop.Dialer{}.Dial(loop, "tcp", address).AddDoneCallback(func(_ *eventloop.Stream, err error) { outcomes <- err })
		}
		first.Cancel() // which must not take the lookup from the others
	})
	for range cap(outcomes) {
		succeed(t, looptest.Receive(t, outcomes))
	}
	if asked := dns.queries("db.test"); asked != 1 {
		t.Errorf("the server was asked %d times", asked)
	}
}

func TestASilentResolverDelaysNobodyAndIsLeftWithItsLastDial(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.set("db.test", "127.0.0.1")
	owner := newOwner(t, loop)
	outcome := startDial(t, owner, eventloop.Dialer{}, "tcp", silentName+":1")
	looptest.Eventually(t, "the server has been asked", func() bool { return dns.queries(silentName) > 0 })
	reached(t, loop, "tcp", "db.test:"+portOf(netListen(t, "tcp", "127.0.0.1:0")))

	looptest.Do(t, loop, owner.Cancel)
	if err := looptest.Receive(t, outcome); !errors.Is(err, eventloop.ErrCanceled) {
		t.Errorf("the dial ended with %v", err)
	}
	looptest.Eventually(t, "the lookup has ended", func() bool { return looptest.Get(t, loop, loop.PendingLookups) == 0 })
}

func TestAChangedAddressIsFollowed(t *testing.T) {
	t.Parallel()
	loop, dns := loopWithDNS(t)
	drop := func(s *eventloop.Stream) { s.SetReceiver(echoing) }
	_, port, _ := net.SplitHostPort(overTCP.listen(t, loop, drop))
	succeed(t, looptest.Get(t, loop, func() error { _, err := eventloop.Listen(loop, "tcp", "127.0.0.2:"+port, drop); return err }))

	dns.set("db.test", "127.0.0.1")
	reached(t, loop, "tcp", "db.test:"+port)
	dns.set("db.test", "127.0.0.2")
	looptest.Eventually(t, "the new address is dialled", func() bool { return reached(t, loop, "tcp", "db.test:"+port) == "127.0.0.2" })
	if asked := dns.queries("db.test"); asked != 2 {
		t.Errorf("the server was asked %d times, want once for each address", asked)
	}
}

func TestAnAddressThatRefusesGivesWayToTheNext(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.set("db.test", "127.0.0.1", "127.0.0.2")
	refused := refusing(t)
	ln := netListen(t, "tcp", netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), refused.Port()).String())
	if got := reached(t, loop, "tcp", "db.test:"+portOf(ln)); got != "127.0.0.2" {
		t.Errorf("reached %s", got)
	}
}

func needIPv6(t *testing.T) {
	ln, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 on loopback:", err)
	}
	succeed(t, ln.Close())
}

func TestAFamilyThatHangsLosesTheRace(t *testing.T) {
	needIPv6(t)
	loop, dns := loopWithDNS(t)
	dns.set("db.test", "::1", "127.0.0.1")
	for hanging, working := range map[string]string{"::1": "127.0.0.1", "127.0.0.1": "::1"} {
		port := portOf(jammed(t, "tcp", net.JoinHostPort(hanging, "0")))
		netListen(t, "tcp", net.JoinHostPort(working, port))
		before := looptest.Descriptors(t, "socket")
		if got := reached(t, loop, "tcp", "db.test:"+port); got != working {
			t.Errorf("reached %s, want %s", got, working)
		}
		expectSockets(t, before)
	}
}

func TestTheNetworkChoosesTheFamily(t *testing.T) {
	needIPv6(t)
	loop, dns := loopWithDNS(t)
	dns.set("db.test", "::1", "127.0.0.1")
	port := portOf(netListen(t, "tcp", "127.0.0.1:0"))
	netListen(t, "tcp", "[::1]:"+port)
	for network, want := range map[string]string{"tcp4": "127.0.0.1", "tcp6": "::1"} {
		if got := reached(t, loop, network, "db.test:"+port); got != want {
			t.Errorf("%s reached %s", network, got)
		}
	}
}
