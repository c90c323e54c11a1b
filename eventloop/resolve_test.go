//go:build linux

package eventloop_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func loopWithDNS(t *testing.T) (*eventloop.Loop, *looptest.DNS) {
	dns := looptest.StartDNS(t)
	return looptest.StartWith(t, eventloop.Options{Resolver: dns.Resolver()}), dns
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
	looptest.Do(t, loop, func() { s.Reset(eventloop.CauseShutdown, nil) })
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
	dns.Set("db.test", "127.0.0.1")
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
	if asked := dns.Queries("db.test"); asked != 1 {
		t.Errorf("the server was asked %d times", asked)
	}
}

func TestASilentResolverDelaysNobody(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.Set("db.test", "127.0.0.1")
	owner := newOwner(t, loop)
	outcome := startDial(t, owner, eventloop.Dialer{}, "tcp", looptest.SilentName+":1")
	looptest.Eventually(t, "the server has been asked", func() bool { return dns.Queries(looptest.SilentName) > 0 })
	reached(t, loop, "tcp", "db.test:"+portOf(netListen(t, "tcp", "127.0.0.1:0")))

	looptest.Do(t, loop, owner.Cancel)
	if err := looptest.Receive(t, outcome); !errors.Is(err, eventloop.ErrCanceled) {
		t.Errorf("the dial ended with %v", err)
	}
}

func TestAChangedAddressIsFollowed(t *testing.T) {
	t.Parallel()
	loop, dns := loopWithDNS(t)
	drop := func(s *eventloop.Stream) { s.SetReceiver(echoing) }
	_, port, _ := net.SplitHostPort(overTCP.listen(t, loop, drop))
	succeed(t, looptest.Get(t, loop, func() error { _, err := eventloop.Listen(loop, "tcp", "127.0.0.2:"+port, drop); return err }))

	dns.Set("db.test", "127.0.0.1")
	reached(t, loop, "tcp", "db.test:"+port)
	dns.Set("db.test", "127.0.0.2")
	looptest.Eventually(t, "the new address is dialled", func() bool { return reached(t, loop, "tcp", "db.test:"+port) == "127.0.0.2" })
	if asked := dns.Queries("db.test"); asked != 2 {
		t.Errorf("the server was asked %d times, want once for each address", asked)
	}
}

func TestAnAddressThatRefusesGivesWayToTheNext(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.Set("db.test", "127.0.0.1", "127.0.0.2")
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
	dns.Set("db.test", "::1", "127.0.0.1")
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
	dns.Set("db.test", "::1", "127.0.0.1")
	port := portOf(netListen(t, "tcp", "127.0.0.1:0"))
	netListen(t, "tcp", "[::1]:"+port)
	for network, want := range map[string]string{"tcp4": "127.0.0.1", "tcp6": "::1"} {
		if got := reached(t, loop, network, "db.test:"+port); got != want {
			t.Errorf("%s reached %s", network, got)
		}
	}
}
