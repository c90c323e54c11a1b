package process

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const acceptRetry = 50 * time.Millisecond

// A SharedPort stands between one of Caddy's listeners and its HTTP server. It
// sends the listener's connections to the loops, and Accept yields those that come back.
//
// Caddy opens a new listener for each config, so an address can have several, beside its
// [keptSocket]. Whichever of them accepts a connection, the active config's port serves it.
type SharedPort struct {
	listener  net.Listener
	server    *Server
	keepAlive net.KeepAliveConfig // the HTTP server's
	// StopAccepting is the first half of Close: connections can still go back to the sites.
	StopAccepting func() error
	active        chan struct{}
	closed        chan struct{}

	mu         sync.Mutex
	changed    sync.Cond
	returned   []*returnedConn
	lastAccept time.Time
	left       bool         // it takes no more of those
	spare      net.Listener // see releaseListener
}

// activePorts are those that have been activated and not closed, oldest first.
var activePorts struct {
	sync.RWMutex
	list []*SharedPort
}

var (
	nextLoop        atomic.Uint32
	sharedAcceptors atomic.Int32 // calls of acceptClients
)

// SharePort starts to accept from one of Caddy's listeners.
func SharePort(listener net.Listener, server *Server, keepAlive net.KeepAliveConfig) *SharedPort {
	p := &SharedPort{listener: listener, server: server, keepAlive: keepAlive, active: make(chan struct{}), closed: make(chan struct{})}
	p.StopAccepting, p.changed.L = sync.OnceValue(p.releaseListener), &p.mu
	go acceptClients(listener, p)
	return p
}

// Activate makes p the port that serves its address.
func (p *SharedPort) Activate() {
	activePorts.Lock()
	defer activePorts.Unlock()
	activePorts.list = append(activePorts.list, p)
	close(p.active)
}

// portFor returns the active port that the kernel would choose for a client of an address, the newest if there are two, or nil.
func portFor(local net.Addr) (port *SharedPort) {
	activePorts.RLock()
	defer activePorts.RUnlock()
	best := otherAddress
	for _, p := range slices.Backward(activePorts.list) {
		if fit := fitOf(p.Addr(), local); fit > best {
			port, best = p, fit
		}
	}
	return port
}

// A fit is how closely a listener's address names the one that a client connected
// to. Sites with and without `bind` share a port number, each on its own socket.
type fit int

const (
	otherAddress fit = iota
	dualStackWildcard
	ownFamilyWildcard
	sameAddress
)

func fitOf(bound, local net.Addr) fit {
	b, boundToTCP := bound.(*net.TCPAddr)
	l, cameByTCP := local.(*net.TCPAddr)
	switch {
	case !boundToTCP || !cameByTCP:
		if bound.String() == local.String() {
			return sameAddress
		}
	case b.Port != l.Port:
	case b.IP.Equal(l.IP):
		return sameAddress
	case !b.IP.IsUnspecified():
	case (b.IP.To4() == nil) == (l.IP.To4() == nil):
		return ownFamilyWildcard
	case b.IP.To4() == nil:
		return dualStackWildcard
	}
	return otherAddress
}

// acceptClients serves the listener of a port or, if that is nil, of a keptSocket.
func acceptClients(listener net.Listener, port *SharedPort) {
	sharedAcceptors.Add(1)
	defer sharedAcceptors.Add(-1)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			err = dispatch(conn, port)
		}
		if err != nil {
			pauseAccepting(listener.Addr(), err)
		}
	}
}

func pauseAccepting(address net.Addr, trouble error) {
	logger.Error("cannot accept connections, and will keep trying", zap.Stringer("server", address), zap.Error(trouble))
	time.Sleep(acceptRetry)
}

// awaitActive waits for the config of a new address to load or fail.
func (p *SharedPort) awaitActive() bool {
	select {
	case <-p.active:
	case <-p.closed:
	}
	return isDone(p.active)
}

// dispatch sends a new connection to a loop.
func dispatch(conn net.Conn, from *SharedPort) error {
	serving := portFor(conn.LocalAddr())
	if serving == nil {
		if serving = from; from == nil || !from.awaitActive() {
			return conn.Close()
		}
	}
	if tcp, ok := conn.(*net.TCPConn); ok && from == nil && serving.keepAlive != (net.KeepAliveConfig{Enable: true}) {
		_ = tcp.SetKeepAliveConfig(serving.keepAlive) // a kept socket has package net's defaults
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return errors.Join(fmt.Errorf("a %T is not a socket; use the ioloop listener wrapper on TCP or Unix addresses only", conn), conn.Close())
	}
	loops := layer4.Loops()
	loop := loops[nextLoop.Add(1)%uint32(len(loops))]
	for {
		err := loop.Host().Adopt(socket, func(stream *eventloop.Stream) { serving.server.serveShared(stream, conn) }, loops...)
		if err == nil {
			return nil
		}
		// Out of descriptors. The client has been accepted, so it waits here as the others do in the backlog.
		pauseAccepting(conn.LocalAddr(), err)
		if serving = portFor(conn.LocalAddr()); serving == nil {
			return conn.Close()
		}
	}
}

// giveToCaddy queues a connection for the HTTP server that now has its address. If there is none, it is closed.
func giveToCaddy(conn *returnedConn) {
	for {
		p := portFor(conn.port)
		if p == nil {
			_ = conn.Close()
			return
		}
		if p.enqueue(conn) {
			return
		}
	}
}

func (p *SharedPort) enqueue(conn *returnedConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left {
		return false
	}
	p.returned = append(p.returned, conn)
	p.changed.Signal()
	return true
}

// Accept implements net.Listener.
func (p *SharedPort) Accept() (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.returned) == 0 {
		if p.Closed() {
			return nil, net.ErrClosed
		}
		p.changed.Wait()
	}
	conn := p.returned[0]
	p.lastAccept = time.Now()
	p.returned[0], p.returned = nil, p.returned[1:]
	return conn, nil
}

// Addr implements net.Listener.
func (p *SharedPort) Addr() net.Addr { return p.listener.Addr() }

// HandOver is for the ports of a config that is about to stop. It gives their addresses, and the clients that their
// HTTP server has not taken yet, to the next config. It reports whether that has any of them, and when the server last took a client.
func HandOver(ports []*SharedPort) (lastAccept time.Time, replaced bool) {
	activateSuccessor()
	for _, p := range ports {
		if successor := portFor(p.Addr()); successor != nil && successor != p {
			p.leave()
		} else if !isRetired() { // whose successor is in another process
			continue
		}
		replaced = true
		p.mu.Lock()
		if p.lastAccept.After(lastAccept) {
			lastAccept = p.lastAccept
		}
		p.mu.Unlock()
	}
	return lastAccept, replaced
}

// activateSuccessor does not wait for the app's Stop, since the old config's apps stop in any order.
func activateSuccessor() {
	if !caddy.Exiting() {
		process.Lock()
		defer process.Unlock()
		process.activate()
	}
}

// leave passes on the connections that wait for the HTTP server, and has later ones go elsewhere.
func (p *SharedPort) leave() {
	activePorts.Lock()
	activePorts.list = slices.DeleteFunc(activePorts.list, func(other *SharedPort) bool { return other == p })
	activePorts.Unlock()

	p.mu.Lock()
	waiting := p.returned
	p.returned, p.left = nil, true
	p.mu.Unlock()
	for _, conn := range waiting {
		giveToCaddy(conn)
	}
}

// Close implements net.Listener. The port's connections live on.
func (p *SharedPort) Close() error {
	activateSuccessor()
	err := p.StopAccepting()
	p.leave()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Closed() {
		close(p.closed)
	}
	p.changed.Broadcast()
	return err
}

// releaseListener closes Caddy's listener, unless it is a failed config's copy of a
// Unix socket that is in use. Caddy makes each copy from the latest, so closing that
// one would fail every later reload. It goes on accepting, for the running port.
func (p *SharedPort) releaseListener() error {
	if running := portFor(p.Addr()); running != nil && p.Addr().Network() == "unix" && !isDone(p.active) {
		return running.replaceSpare(p.listener)
	}
	p.releaseSocket()
	return errors.Join(p.replaceSpare(nil), p.listener.Close())
}

func (p *SharedPort) replaceSpare(spare net.Listener) error {
	p.mu.Lock()
	spare, p.spare = p.spare, spare
	p.mu.Unlock()
	if spare == nil {
		return nil
	}
	return spare.Close()
}

// Closed reports whether Close has been called.
func (p *SharedPort) Closed() bool { return isDone(p.closed) }

func isDone(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// Wrapped reports whether the HTTP server on those addresses has the listener wrapper.
func Wrapped(listen []string) bool {
	activePorts.RLock()
	defer activePorts.RUnlock()
	return slices.ContainsFunc(activePorts.list, func(p *SharedPort) bool { return slices.Equal(p.server.Listen, listen) })
}
