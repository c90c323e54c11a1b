//go:build linux

package eventloop_test

import (
	"math"
	"net/netip"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A floodedSocket gets two more datagrams for each of the flood's that it reads, so the loop never catches up.
type floodedSocket struct {
	*stepper
	own    udpPeer
	socket *eventloop.DatagramSocket
	flood  func()

	floodRead, othersRead int
	onFlood               func()
}

// newFloodedSocket returns once its buffer has overflowed. The flood comes from so many ports of one address.
func newFloodedSocket(t *testing.T, own udpPeer, from string, ports int) *floodedSocket {
	s := &floodedSocket{stepper: newStepper(t), own: own, onFlood: func() {}}
	var flooders []udpPeer
	for range ports {
		flooders = append(flooders, newUDPPeer(t, from))
	}
	sent := 0
	s.flood = func() {
		sent++
		flooders[sent%ports].send(s.addrFor(flooders[0]), "flood")
	}
	var err error
	s.socket, err = eventloop.ServeDatagrams(s.loop, own, func(f *eventloop.Flow) { f.SetReceiver(s) })
	succeed(t, err)
	succeed(t, own.SetReadBuffer(200_000))
	s.flood()
	s.turnUntil(func() bool { return s.socket.Drops().Count(eventloop.DropReceiveBuffer) > 0 })
	t.Cleanup(func() {
		s.loop.Close()
		s.reports = nil // of the full buffer
	})
	return s
}

func (s *floodedSocket) addrFor(peer udpPeer) netip.AddrPort {
	return netip.AddrPortFrom(peer.addr().Addr(), s.own.addr().Port())
}

func (s *floodedSocket) OnDatagram(_ *eventloop.Flow, datagram []byte) {
	if string(datagram) != "flood" {
		s.othersRead++
		return
	}
	s.floodRead++
	s.flood()
	s.flood()
	s.onFlood()
}

// turnUntil starts the flood again whenever a block has ended it.
func (s *floodedSocket) turnUntil(done func() bool) {
	for range 100_000 {
		if done() {
			return
		}
		s.flood()
		s.turn()
	}
	s.t.Fatalf("the loop has read %d datagrams of the flood and %d others, and is not done", s.floodRead, s.othersRead)
}

func (s *floodedSocket) readMore(n int) {
	end := s.floodRead + n
	s.turnUntil(func() bool { return s.floodRead >= end })
}

// filterLength returns how many instructions the socket's filter has.
func (p udpPeer) filterLength() (length uint32) {
	raw, err := p.SyscallConn()
	succeed(p.t, err)
	succeed(p.t, raw.Control(func(fd uintptr) {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_GET_FILTER, 0, uintptr(unsafe.Pointer(&length)), 0)
	}))
	return length
}

func TestAFloodCostsTheSocketsOtherPeersNoDatagramOnceItIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		own, flooder, other string
		ports               int
	}{
		"IPv4":          {"127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0", 1},
		"IPv6":          {"[::1]:0", "[::1]:0", "[::1]:0", 3},
		"many ports":    {"0.0.0.0:0", "127.0.0.2:0", "127.0.0.1:0", 100},
		"both versions": {"[::]:0", "[::1]:0", "127.0.0.1:0", 100},
	} {
		t.Run(name, func(t *testing.T) {
			s, other := newFloodedSocket(t, newUDPPeer(t, c.own), c.flooder, c.ports), newUDPPeer(t, c.other)
			s.readMore(1000)
			sent := 0
			s.onFlood = func() {
				if s.floodRead%50 == 0 {
					other.send(s.addrFor(other), "hello")
					sent++
				}
			}
			s.readMore(2000)
			s.onFlood = func() {}
			s.readMore(1000)
			wantEqual(t, s.othersRead, sent)
		})
	}
}

func TestNoSenderStaysBlockedOnASocketThatIsLeftToAnother(t *testing.T) {
	for name, leave := range map[string]func(*floodedSocket){
		"closed":      func(s *floodedSocket) { s.socket.Close() },
		"handed over": func(s *floodedSocket) { s.socket.StopReading() },
		"as after a crash": func(s *floodedSocket) {
			_, err := eventloop.ServeDatagrams(s.loop, s.own, func(*eventloop.Flow) {})
			succeed(s.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFloodedSocket(t, newUDPPeer(t, "127.0.0.1:0"), "127.0.0.1:0", 1)
			s.turnUntil(func() bool { return s.own.filterLength() > 0 })
			leave(s)
			wantEqual(t, s.own.filterLength(), 0)
		})
	}
}

func TestAFloodLeavesAFilterThatTheSocketCameWith(t *testing.T) {
	own := newUDPPeer(t, "127.0.0.1:0")
	raw, err := own.SyscallConn()
	succeed(t, err)
	acceptAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: math.MaxUint32}}
	succeed(t, raw.Control(func(fd uintptr) {
		succeed(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &acceptAll))
	}))
	s := newFloodedSocket(t, own, "127.0.0.1:0", 1)
	s.readMore(1000)
	s.socket.Close()
	wantEqual(t, own.filterLength(), 1)
}
