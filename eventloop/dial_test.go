//go:build linux

package eventloop_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// jammed returns a listener whose backlog is full, so that it neither takes nor refuses a connection until it accepts one.
func jammed(t *testing.T, network, address string) net.Listener {
	t.Helper()
	ln := netListen(t, network, address)
	raw, err := ln.(syscall.Conn).SyscallConn()
	succeed(t, err)
	succeed(t, raw.Control(func(fd uintptr) { err = unix.Listen(int(fd), 0) }))
	succeed(t, err)
	netDial(t, network, ln.Addr().String())
	looptest.Eventually(t, "the backlog is full", func() (full bool) {
		succeed(t, raw.Control(func(fd uintptr) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			full = n == 1
		}))
		return full
	})
	return ln
}

// refusing returns an address of ours on which nothing listens.
func refusing(t *testing.T) netip.AddrPort { return refusingBelow(t, 1) }

// refusingBelow takes the highest free port below limit. Port 0 is any.
func refusingBelow(t *testing.T, limit int) netip.AddrPort {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	succeed(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	succeed(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	for err = unix.EADDRINUSE; errors.Is(err, unix.EADDRINUSE); {
		limit--
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: limit})
	}
	succeed(t, err)
	bound, err := unix.Getsockname(fd)
	succeed(t, err)
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(bound.(*unix.SockaddrInet4).Port))
}

func expectDialError(t *testing.T, err, want error) {
	t.Helper()
	if _, ok := errors.AsType[*net.OpError](err); !ok || !errors.Is(err, want) {
		t.Fatalf("the dial ended with %v, want a *net.OpError for %v", err, want)
	}
}

func expectSockets(t *testing.T, want int) {
	t.Helper()
	looptest.Eventually(t, "the sockets are closed", func() bool { return looptest.Descriptors(t, "socket") <= want })
}

func TestAFailedDialSaysWhyAndLeavesNoSocket(t *testing.T) {
	loop, refused := looptest.Start(t), refusing(t).String()
	before := looptest.Descriptors(t, "socket")
	for _, c := range []struct{ network, address, want string }{
		{"tcp", refused, "connection refused"},
		{"tcp6", refused, "no address of that IP version"},
		{"udp", refused, "unknown network"},
		{"tcp", "127.0.0.1", "missing port"},
		{"tcp", "127.0.0.1:70000", "not a number up to 65535"},
		{"unix", t.TempDir() + "/missing", "no such file"},
	} {
		_, err := dialFrom(t, loop, eventloop.Dialer{}, c.network, c.address)
		if _, ok := errors.AsType[*net.OpError](err); !ok || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.address) {
			t.Errorf("%s %s: got %v, want %q", c.network, c.address, err, c.want)
		}
	}
	expectSockets(t, before)
}

func TestADialNeverConnectsToItself(t *testing.T) {
	loop := looptest.Start(t)
	for _, address := range []netip.AddrPort{refusing(t), refusingBelow(t, 10_000)} {
		for _, host := range []netip.Addr{address.Addr(), netip.IPv4Unspecified()} {
			dialer := eventloop.Dialer{LocalAddrs: []netip.AddrPort{address}}
			_, err := dialFrom(t, loop, dialer, "tcp", netip.AddrPortFrom(host, address.Port()).String())
			expectDialError(t, err, syscall.ECONNREFUSED)
		}
	}
}

func TestTheDialTimeoutCoversEveryStep(t *testing.T) {
	loop, _ := loopWithDNS(t)
	for name, c := range map[string]struct{ network, address string }{
		"resolving":    {"tcp", looptest.SilentName + ":1"},
		"connecting":   {"tcp", jammed(t, "tcp", "127.0.0.1:0").Addr().String()},
		"Unix backlog": {"unix", jammed(t, "unix", overUnix.freeAddress()).Addr().String()},
		"handshake":    {"tcp", netListen(t, "tcp", "127.0.0.1:0").Addr().String()},
	} {
		before := looptest.Descriptors(t, "socket")
		_, err := dialFrom(t, loop, eventloop.Dialer{Timeout: 50 * time.Millisecond, TLS: localhostTLS()}, c.network, c.address)
		expectDialError(t, err, os.ErrDeadlineExceeded)
		if !os.IsTimeout(err) {
			t.Errorf("%s: %v does not call itself a timeout", name, err)
		}
		expectSockets(t, before)
	}
}

func startDial(t *testing.T, owner eventloop.Owner, dialer eventloop.Dialer, network, address string) <-chan error {
	outcome := make(chan error, 1)
	looptest.Do(t, owner.Loop(), func() {
		dialer.Dial(owner, network, address).AddDoneCallback(func(_ *eventloop.Stream, err error) { outcome <- err })
	})
	return outcome
}

func TestDialsWaitInOrderAndAsleepForRoomInAUnixBacklog(t *testing.T) {
	loops := []*eventloop.Loop{looptest.Start(t), looptest.Start(t)}
	ln := jammed(t, "unix", overUnix.freeAddress())
	const dials, cancelled = 20, 7
	for i := range dials {
		loop := loops[i%len(loops)]
		looptest.Do(t, loop, func() {
			dial := eventloop.Dialer{}.Dial(loop, "unix", ln.Addr().String())
			if i == cancelled {
				dial.Cancel()
				return
			}
			dial.AddDoneCallback(func(s *eventloop.Stream, err error) {
				if err == nil {
					s.Write([]byte{byte(i)})
				}
			})
		})
	}
	expectRest(t, loops[0])
	netAccept(t, ln) // the one that jammed it
	for i := range dials {
		if i != cancelled {
			(&wire{t: t, peer: netAccept(t, ln)}).expect([]byte{byte(i)})
		}
	}
}

func newOwner(t *testing.T, loop *eventloop.Loop) *eventloop.Future[int] {
	return looptest.Get(t, loop, func() *eventloop.Future[int] { return eventloop.NewFuture[int](loop) })
}

func TestADialEndsWithItsOwner(t *testing.T) {
	loop := looptest.Start(t)
	for _, ln := range []net.Listener{jammed(t, "tcp", "127.0.0.1:0"), jammed(t, "unix", overUnix.freeAddress()), netListen(t, "tcp", "127.0.0.1:0")} {
		before, owner := looptest.Descriptors(t, "socket"), newOwner(t, loop)
		outcome := startDial(t, owner, eventloop.Dialer{TLS: localhostTLS()}, ln.Addr().Network(), ln.Addr().String())
		looptest.Do(t, loop, func() { eventloop.CallLater(loop, 10*time.Millisecond, owner.Cancel) })
		if err := looptest.Receive(t, outcome); !errors.Is(err, eventloop.ErrCanceled) {
			t.Errorf("the dial ended with %v", err)
		}
		expectSockets(t, before)
	}
}

func TestADialledStreamEndsAsItsOwnerDoes(t *testing.T) {
	loop, ln := looptest.Start(t), netListen(t, "tcp", "127.0.0.1:0")
	dialFor := func(owner *wire) *wire {
		s, err := looptest.Await(t, loop, func() *eventloop.Future[*eventloop.Stream] {
			return eventloop.Dialer{}.Dial(owner.stream, "tcp", ln.Addr().String())
		})
		succeed(t, err)
		return overTCP.newWire(t, s, netAccept(t, ln))
	}
	polite, rude := overTCP.accepted(t, loop).echo(), overTCP.accepted(t, loop).echo()
	forPolite, forRude := dialFor(polite), dialFor(rude)
	succeed(t, polite.endOutput())
	forPolite.expectEnd()
	rude.reset()
	forRude.expectCut()
	forRude.expectCause(eventloop.CauseUpstreamCut)
}

func TestFirstOfTwoDialsThatHaveBothConnectedClosesTheLoser(t *testing.T) {
	loop, ln := looptest.Start(t), netListen(t, "tcp", "127.0.0.1:0")
	var dials []*eventloop.Future[*eventloop.Stream]
	var peers []socket
	for range 2 {
		dial := looptest.Get(t, loop, func() *eventloop.Future[*eventloop.Stream] {
			return eventloop.Dialer{}.Dial(loop, "tcp", ln.Addr().String())
		})
		dials, peers = append(dials, dial), append(peers, netAccept(t, ln))
		looptest.Eventually(t, "the dial is done", func() bool { return looptest.Get(t, loop, dial.Done) })
	}
	winner, err := looptest.Await(t, loop, func() *eventloop.Future[*eventloop.Stream] { return eventloop.First(loop, dials...) })
	succeed(t, err)
	overTCP.newWire(t, winner, peers[0]).echo().roundTrip()
	succeed(t, peers[1].SetReadDeadline(time.Now().Add(looptest.Patience)))
	_, err = peers[1].Read(make([]byte, 1))
	wantIs(t, err, io.EOF)
}

func TestADialKeepsWhatAServerSaidBeforeItReset(t *testing.T) {
	loop, ln := looptest.Start(t), netListen(t, "tcp", "127.0.0.1:0")
	input, closed := &collector{ended: make(chan struct{})}, make(chan eventloop.Cause, 1)
	spoken := make(chan struct{})
	loop.Post(func() {
		eventloop.Dialer{}.Dial(loop, "tcp", ln.Addr().String()).AddDoneCallback(func(s *eventloop.Stream, _ error) {
			s.SetReceiver(input)
			s.OnClose(func(cause eventloop.Cause, _ error) { closed <- cause })
		})
		<-spoken
	})
	func() {
		defer close(spoken)
		end := netAccept(t, ln)
		server := &wire{t: t, socket: end, peer: end}
		server.send([]byte("too busy"))
		server.reset()
	}()
	if cause := looptest.Receive(t, closed); cause != eventloop.CauseReset || input.sawEOF() {
		t.Errorf("closed with %v; EOF: %v", cause, input.sawEOF())
	}
	sameBytes(t, input.data, []byte("too busy"))
}

func TestAnEventForAClosedDescriptorDoesNotReachItsNextUser(t *testing.T) {
	loop, outcome := looptest.Start(t), make(chan error, 1)
	trigger := overUnix.accepted(t, loop)
	ready, hanging := netListen(t, "unix", overUnix.freeAddress()), jammed(t, "tcp", "127.0.0.1:0")
	trigger.do(func(s *eventloop.Stream) {
		// The next turn has two events: this byte, and then the abandoned dial's connection.
		_, _ = trigger.peer.Write([]byte("x"))
		abandoned := eventloop.Dialer{}.Dial(loop, "unix", ready.Addr().String())
		s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int {
			abandoned.Cancel()
			next := eventloop.Dialer{Timeout: 50 * time.Millisecond}.Dial(loop, "tcp", hanging.Addr().String())
			next.AddDoneCallback(func(_ *eventloop.Stream, err error) { outcome <- err })
			return len(in)
		}))
	})
	expectDialError(t, looptest.Receive(t, outcome), os.ErrDeadlineExceeded)
}

func TestPermitCanRefuseAnAddress(t *testing.T) {
	refusal := errors.New("not there")
	dialer := eventloop.Dialer{Permit: func(netip.AddrPort) error { return refusal }}
	_, err := dialFrom(t, looptest.Start(t), dialer, "tcp", netListen(t, "tcp", "127.0.0.1:0").Addr().String())
	expectDialError(t, err, refusal)
}

func TestADialUsesTheLocalAddressOfItsFamily(t *testing.T) {
	ln := netListen(t, "tcp", "127.0.0.1:0")
	dialer := eventloop.Dialer{LocalAddrs: []netip.AddrPort{netip.MustParseAddrPort("[::1]:0"), netip.MustParseAddrPort("127.0.0.7:0")}}
	_, err := dialFrom(t, looptest.Start(t), dialer, "tcp", ln.Addr().String())
	succeed(t, err)
	if from := netAccept(t, ln).RemoteAddr().String(); !strings.HasPrefix(from, "127.0.0.7:") {
		t.Errorf("the connection came from %s", from)
	}
}

func TestADialChecksTheCertificateAgainstTheHost(t *testing.T) {
	loop, dns := loopWithDNS(t)
	dns.Set("good.example.test", "127.0.0.1")
	dns.Set("other.test", "127.0.0.1")
	config := looptest.ClientTLS()
	_, port, _ := net.SplitHostPort(overTCP.listen(t, loop, func(s *eventloop.Stream) {
		s.AcceptTLS(t.Context(), looptest.ServerTLS(), 0).AddDoneCallback(func(*eventloop.Stream, error) { s.SetReceiver(echoing) })
	}))

	s, err := dialFrom(t, loop, eventloop.Dialer{TLS: config}, "tcp", "good.example.test:"+port)
	succeed(t, err)
	if name := looptest.Get(t, loop, s.TLS).ServerName; name != "good.example.test" || config.ServerName != "" {
		t.Errorf("the hello named %q, and the shared config now names %q", name, config.ServerName)
	}
	_, err = dialFrom(t, loop, eventloop.Dialer{TLS: config}, "tcp", "other.test:"+port)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("dialling under another name: %v", err)
	}
	looptest.Eventually(t, "only the good pair is left", func() bool { return looptest.Get(t, loop, loop.OpenStreams) == 2 })
}
