package server

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// A socket is a listening socket that configs share. Opening it anew on each
// reload, as Caddy would, loses the connections in its accept queue.
type socket struct {
	endpoint  endpoint
	users     int // configs
	opened    net.Listener
	source    syscall.Conn // of that
	listener  *eventloop.Listener
	datagrams datagramGroup // in place of those
	server    atomic.Pointer[Server]
}

// openSocket binds an address. Clients wait in its backlog until giveTo.
func (p *Process) openSocket(ctx caddy.Context, address Address, loops int) (_ *socket, err error) {
	if address.endpoint.isInherited() {
		file, err := inheritedFile(address)
		if err != nil {
			return nil, err
		}
		return p.adoptSocket(address.endpoint, []*os.File{file}, loops)
	}
	if address.endpoint.udp {
		s := &socket{endpoint: address.endpoint}
		s.datagrams, err = p.openDatagramGroup(ctx, address, loops, &s.server)
		return s, err
	}
	// Caddy's TCP listener hides its descriptor, but Control has seen it.
	var controlled sockfd.Raw
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		controlled.RawConn = raw
		return nil
	}}
	config.SetMultipathTCP(false)
	opened, err := address.Listen(ctx, 0, config)
	if err != nil {
		return nil, err
	}
	source, ok := opened.(syscall.Conn)
	if !ok {
		source = controlled
	}

	s := &socket{endpoint: address.endpoint}
	return s, s.listenOn(opened.(net.Listener), source)
}

func (s *socket) listenOn(opened net.Listener, source syscall.Conn) (err error) {
	s.opened, s.source = opened, source
	admit := func(loop *eventloop.Loop, peer netip.Addr) bool { return s.server.Load().screenConnection(loop, peer) }
	s.listener, err = eventloop.NewListener(source, admit, func(stream *eventloop.Stream) { s.server.Load().serve(stream) })
	if err != nil {
		return errors.Join(err, s.opened.Close())
	}
	return nil
}

func (s *socket) giveTo(server *Server) {
	s.server.Store(server)
	if s.endpoint.udp {
		s.datagrams.serve()
		return
	}
	s.listener.Spread(server.Process.Loops()...)
}

func (s *socket) close() {
	if s.endpoint.udp {
		s.datagrams.close()
		return
	}
	s.listener.Close()
	_ = s.opened.Close()
}
