//go:build linux

package harness

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Upstream is a server in the test's own process.
type Upstream struct {
	// Addr is where it listens, as Caddy spells it.
	Addr string

	t        testing.TB
	listener net.Listener
	waiting  chan net.Conn
	accepted atomic.Int64
	open     sync.Map // of net.Conn
	accepter sync.WaitGroup
	handlers sync.WaitGroup
}

// Listen starts an upstream on a free port. Each connection is given to handle on a goroutine of its own, and closed
// when that returns. If handle is nil, the test takes the connections with [Upstream.Accept].
func Listen(t testing.TB, handle func(net.Conn)) *Upstream {
	t.Helper()
	return ListenOn(t, FreeAddr(t), nil, handle)
}

// ListenOn is [Listen] at host:port or unix//path, with TLS unless config is nil.
func ListenOn(t testing.TB, address string, config *tls.Config, handle func(net.Conn)) *Upstream {
	t.Helper()
	listener, err := net.Listen(splitNetwork(address))
	Must(t, err)
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	u := &Upstream{Addr: address, t: t, listener: listener, waiting: make(chan net.Conn, 4096)}
	u.accepter.Go(func() { u.serve(handle) })
	t.Cleanup(u.Close)
	return u
}

func (u *Upstream) serve(handle func(net.Conn)) {
	for {
		conn, err := u.listener.Accept()
		if err != nil {
			return
		}
		u.accepted.Add(1)
		u.open.Store(conn, nil)
		if handle == nil {
			u.waiting <- conn
			continue
		}
		u.handlers.Go(func() {
			defer u.open.Delete(conn)
			defer conn.Close()
			handle(conn)
		})
	}
}

// Accept waits for the next connection to an upstream that has no handler.
func (u *Upstream) Accept() *Conn {
	u.t.Helper()
	return Wrap(u.t, Receive(u.t, "a connection to the upstream", u.waiting))
}

// Accepted counts the connections so far.
func (u *Upstream) Accepted() int {
	return int(u.accepted.Load())
}

// Open counts the connections whose handler has not returned.
func (u *Upstream) Open() (n int) {
	for range u.open.Range {
		n++
	}
	return n
}

// Close stops listening, closes every connection and waits for the handlers. The address stays the test's own, so
// [ListenOn] can bring the upstream back.
func (u *Upstream) Close() {
	_ = u.listener.Close()
	u.accepter.Wait()
	for conn := range u.open.Range {
		_ = socket(conn.(net.Conn)).Close()
	}
	u.handlers.Wait()
}

// Echo is an upstream's handler that sends back all that it gets.
func Echo(conn net.Conn) {
	// Hiding the connection's type keeps io.Copy from splicing, which would leave pipes open.
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
}

// Greet returns an upstream's handler that sends a greeting, by which a client can tell upstreams apart, and then echoes.
func Greet(greeting string) func(net.Conn) {
	return func(conn net.Conn) {
		if _, err := io.WriteString(conn, greeting); err == nil {
			Echo(conn)
		}
	}
}
