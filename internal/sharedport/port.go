package sharedport

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

const acceptRetry = 50 * time.Millisecond

// A Port stands between one of Caddy's listeners and its HTTP server. It
// sends the listener's connections to the loops, and Accept yields those that come back.
//
// Caddy opens a new listener for each config, so an address can have several, beside its
// [keptSocket]. Whichever of them accepts a connection, the active config's port serves it.
type Port struct {
	ports     *Ports
	listener  net.Listener
	server    *server.Server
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

// Share starts to accept from one of Caddy's listeners.
func (ps *Ports) Share(listener net.Listener, s *server.Server, keepAlive net.KeepAliveConfig) *Port {
	p := &Port{ports: ps, listener: listener, server: s, keepAlive: keepAlive, active: make(chan struct{}), closed: make(chan struct{})}
	p.StopAccepting, p.changed.L = sync.OnceValue(p.releaseListener), &p.mu
	go ps.acceptClients(listener, p)
	return p
}

// Activate makes p the port that serves its address.
func (p *Port) Activate() {
	p.ports.mu.Lock()
	defer p.ports.mu.Unlock()
	p.ports.active = append(p.ports.active, p)
	close(p.active)
}

// acceptClients serves the listener of a port or, if that is nil, of a keptSocket.
func (ps *Ports) acceptClients(listener net.Listener, port *Port) {
	ps.acceptors.Add(1)
	defer ps.acceptors.Add(-1)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			err = ps.dispatch(conn, port)
		}
		if err != nil {
			ps.pauseAccepting(listener.Addr(), err)
		}
	}
}

func (ps *Ports) pauseAccepting(address net.Addr, trouble error) {
	ps.log.Error("cannot accept connections, and will keep trying", zap.Stringer("server", address), zap.Error(trouble))
	time.Sleep(acceptRetry)
}

// awaitActive waits for the config of a new address to load or fail.
func (p *Port) awaitActive() bool {
	select {
	case <-p.active:
	case <-p.closed:
	}
	return isDone(p.active)
}

// dispatch sends a new connection to a loop.
func (ps *Ports) dispatch(conn net.Conn, from *Port) error {
	serving := ps.portFor(conn.LocalAddr())
	if serving == nil {
		if from == nil || !from.awaitActive() {
			return conn.Close()
		}
		serving = from
	}
	if tcp, ok := conn.(*net.TCPConn); ok && from == nil && serving.keepAlive != (net.KeepAliveConfig{Enable: true}) {
		_ = tcp.SetKeepAliveConfig(serving.keepAlive) // a kept socket has package net's defaults
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return errors.Join(fmt.Errorf("a %T is not a socket; use the ioloop listener wrapper on TCP or Unix addresses only", conn), conn.Close())
	}
	loops := ps.process.Loops()
	loop := loops[ps.nextLoop.Add(1)%uint32(len(loops))]
	for {
		err := loop.Host().Adopt(socket, func(stream *eventloop.Stream) { serving.server.ServeShared(stream, conn) }, loops...)
		if err == nil {
			return nil
		}
		// Out of descriptors. The client has been accepted, so it waits here as the others do in the backlog.
		ps.pauseAccepting(conn.LocalAddr(), err)
		serving = ps.portFor(conn.LocalAddr())
		if serving == nil {
			return conn.Close()
		}
	}
}

func (p *Port) enqueue(conn *returnedConn) bool {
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
func (p *Port) Accept() (net.Conn, error) {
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
func (p *Port) Addr() net.Addr { return p.listener.Addr() }

// HandOver is for the ports of a config that is about to stop. It gives their addresses, and the clients that their
// HTTP server has not taken yet, to the next config. It reports whether that has any of them, and when the server last took a client.
func (ps *Ports) HandOver(ports []*Port) (lastAccept time.Time, replaced bool) {
	ps.process.ActivateCurrent()
	for _, p := range ports {
		if successor := ps.portFor(p.Addr()); successor != nil && successor != p {
			p.leave()
		} else if !ps.isRetired() { // whose successor is in another process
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

// leave passes on the connections that wait for the HTTP server, and has later ones go elsewhere.
func (p *Port) leave() {
	p.ports.mu.Lock()
	p.ports.active = slices.DeleteFunc(p.ports.active, func(other *Port) bool { return other == p })
	p.ports.mu.Unlock()

	p.mu.Lock()
	waiting := p.returned
	p.returned, p.left = nil, true
	p.mu.Unlock()
	for _, conn := range waiting {
		p.ports.giveToCaddy(conn)
	}
}

// Close implements net.Listener. The port's connections live on.
func (p *Port) Close() error {
	p.ports.process.ActivateCurrent()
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
func (p *Port) releaseListener() error {
	if running := p.ports.portFor(p.Addr()); running != nil && p.Addr().Network() == "unix" && !isDone(p.active) {
		return running.replaceSpare(p.listener)
	}
	p.ports.releaseSocket(p)
	return errors.Join(p.replaceSpare(nil), p.listener.Close())
}

func (p *Port) replaceSpare(spare net.Listener) error {
	p.mu.Lock()
	spare, p.spare = p.spare, spare
	p.mu.Unlock()
	if spare == nil {
		return nil
	}
	return spare.Close()
}

// Closed reports whether Close has been called.
func (p *Port) Closed() bool { return isDone(p.closed) }

func isDone(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}
