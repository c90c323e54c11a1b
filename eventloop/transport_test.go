//go:build linux

package eventloop_test

import (
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// flood is more than the kernel's buffers hold between a writer and a reader that has stopped.
const flood = 12 << 20

// noise returns the same random bytes every time. Tests only read them.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, flood)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

type transport struct {
	name, network string
	secure        bool
	filtered      bool // by filters that change nothing, above and below any TLS
	inMemory      bool // with the Pair's other end relayed to the test's socket
}

var (
	overTCP     = transport{name: "tcp", network: "tcp"}
	overTLS     = transport{name: "tls", network: "tcp", secure: true}
	overUnix    = transport{name: "unix", network: "unix"}
	overMemory  = transport{name: "memory", network: "tcp", inMemory: true}
	overFilters = transport{name: "filters", network: "tcp", secure: true, filtered: true}
	transports  = []transport{overTCP, overTLS, overUnix, overMemory, overFilters}
)

func eachTransport(t *testing.T, test func(*testing.T, transport)) {
	for _, over := range transports {
		t.Run(over.name, func(t *testing.T) { test(t, over) })
	}
}

// eachStream runs a test on an accepted, a dialled and an adopted stream of each transport.
func eachStream(t *testing.T, test func(*testing.T, *wire)) {
	eachTransport(t, func(t *testing.T, over transport) {
		t.Run("accepted", func(t *testing.T) { test(t, over.accepted(t, looptest.Start(t))) })
		t.Run("dialled", func(t *testing.T) { test(t, over.dialled(t, looptest.Start(t))) })
		t.Run("adopted", func(t *testing.T) { test(t, over.adopted(t, looptest.Start(t))) })
	})
}

var unixNames atomic.Int32

func (over transport) freeAddress() string {
	if over.network == "unix" {
		return "@eventloop-test-" + strconv.Itoa(unix.Getpid()) + "-" + strconv.Itoa(int(unixNames.Add(1)))
	}
	return "127.0.0.1:0"
}

// listen has the loop accept connections, without TLS, and returns the address.
func (over transport) listen(t *testing.T, loop *eventloop.Loop, accept func(*eventloop.Stream)) string {
	t.Helper()
	address := over.freeAddress()
	succeed(t, looptest.Get(t, loop, func() error {
		ln, err := eventloop.Listen(loop, over.network, address, accept)
		if err == nil && over.network == "tcp" {
			address = ln.Addr().String()
		}
		return err
	}))
	return address
}

func netListen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	ln, err := config.Listen(t.Context(), network, address)
	succeed(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func netDial(t *testing.T, network, address string) socket {
	t.Helper()
	conn, err := net.DialTimeout(network, address, looptest.Patience)
	return bounded(t, conn, err)
}

func netAccept(t *testing.T, ln net.Listener) socket {
	t.Helper()
	succeed(t, ln.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(looptest.Patience)))
	conn, err := ln.Accept()
	return bounded(t, conn, err)
}

func bounded(t *testing.T, conn net.Conn, err error) socket {
	t.Helper()
	succeed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	succeed(t, conn.SetDeadline(time.Now().Add(looptest.Patience)))
	return conn.(socket)
}

type socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// A wire is a connection with a Stream at one end, and the test at the other.
type wire struct {
	t      *testing.T
	over   transport
	loop   *eventloop.Loop
	stream *eventloop.Stream
	closed chan eventloop.Cause

	socket socket   // the test's end
	peer   net.Conn // the same, with TLS if the transport has it
	tap    *tap
}

func (over transport) newWire(t *testing.T, s *eventloop.Stream, end socket) *wire {
	if over.inMemory {
		looptest.Do(t, s.Loop(), func() {
			tested, other := eventloop.Pair(s.Loop())
			if !s.Dialled() {
				tested, other = other, tested
			}
			eventloop.Relay(s, other)
			s = tested
		})
	}
	w := &wire{t: t, over: over, loop: s.Loop(), stream: s, socket: end, peer: end, closed: make(chan eventloop.Cause, 1)}
	w.tap = &tap{Conn: end}
	w.do(func(s *eventloop.Stream) { s.OnClose(func(cause eventloop.Cause, _ error) { w.closed <- cause }) })
	w.addFilters()
	return w
}

func (w *wire) addFilters() {
	if w.over.filtered {
		w.do(func(s *eventloop.Stream) {
			unchanged := eventloop.Filter{Data: func(p []byte) []byte { return p }}
			s.FilterInput(unchanged)
			s.FilterOutput(unchanged)
		})
	}
}

func (over transport) accepted(t *testing.T, loop *eventloop.Loop) *wire {
	t.Helper()
	streams := make(chan *eventloop.Stream, 1)
	end := netDial(t, over.network, over.listen(t, loop, func(s *eventloop.Stream) { streams <- s }))
	return over.newWire(t, looptest.Receive(t, streams), end).secured()
}

func (over transport) adopted(t *testing.T, loop *eventloop.Loop) *wire {
	t.Helper()
	w, original := over.lent(t, loop)
	succeed(t, original.Close())
	return w.secured()
}

// lent has the loop adopt a connection, and also returns the original.
func (over transport) lent(t *testing.T, loop *eventloop.Loop) (*wire, socket) {
	t.Helper()
	ln := netListen(t, over.network, over.freeAddress())
	end := netDial(t, over.network, ln.Addr().String())
	original, streams := netAccept(t, ln), make(chan *eventloop.Stream, 1)
	succeed(t, loop.Host().Adopt(original, func(s *eventloop.Stream) { streams <- s }))
	return over.newWire(t, looptest.Receive(t, streams), end), original
}

func (over transport) dialled(t *testing.T, loop *eventloop.Loop) *wire {
	t.Helper()
	ln := netListen(t, over.network, over.freeAddress())
	s, err := dialFrom(t, loop, eventloop.Dialer{}, over.network, ln.Addr().String())
	succeed(t, err)
	w := over.newWire(t, s, netAccept(t, ln))
	if over.secure {
		w.shakeHands(tls.Server(w.tap, looptest.ServerTLS()), func() *eventloop.Future[*eventloop.Stream] {
			return w.stream.ConnectTLS(t.Context(), localhostTLS(), looptest.Patience)
		})
	}
	return w
}

func dialFrom(t *testing.T, loop *eventloop.Loop, dialer eventloop.Dialer, network, address string) (*eventloop.Stream, error) {
	t.Helper()
	return looptest.Await(t, loop, func() *eventloop.Future[*eventloop.Stream] { return dialer.Dial(loop, network, address) })
}

func localhostTLS() *tls.Config {
	config := looptest.ClientTLS()
	config.ServerName = "localhost"
	return config
}

func (w *wire) secured() *wire {
	if w.over.secure {
		w.acceptTLS(looptest.ServerTLS(), localhostTLS())
	}
	return w
}

func (w *wire) acceptTLS(server, client *tls.Config) {
	w.t.Helper()
	w.shakeHands(tls.Client(w.tap, client), func() *eventloop.Future[*eventloop.Stream] {
		return w.stream.AcceptTLS(w.t.Context(), server, looptest.Patience)
	})
}

func (w *wire) shakeHands(peer *tls.Conn, start func() *eventloop.Future[*eventloop.Stream]) {
	w.t.Helper()
	shaken := inBackground(peer.Handshake)
	_, err := looptest.Await(w.t, w.loop, start)
	succeed(w.t, errors.Join(err, looptest.Receive(w.t, shaken)))
	w.peer = peer
	w.addFilters()
}
