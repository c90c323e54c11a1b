package server

import (
	"errors"
	"net"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// Sites take back the connections of a shared port that no route keeps. Their methods run on loops.
type Sites interface {
	// Serve reports whether some site has the clients of a local address.
	Serve(port net.Addr) bool
	// TakeBack is given the connection that Caddy accepted, and the input that was read from it.
	// It releases the pass, which may be nil, when that connection closes.
	TakeBack(original net.Conn, unread []byte, addrs Addrs, pass *limits.Pass)
	// TakeFiltered is given a stream that stays on its loop, for the site to read and write through its filters.
	TakeFiltered(stream *eventloop.Stream, addrs Addrs)
}

// Addrs are the addresses of a connection that goes back to the sites.
type Addrs struct {
	Port          net.Addr // the socket's own local address
	Remote, Local net.Addr // which a PROXY header may have given
}

// A sharedConnection is a duplicate of a connection that Caddy accepted on a port that its sites use.
type sharedConnection struct {
	connection
	original net.Conn // for as long as it may go back
}

// ServeShared takes such a duplicate through its life, on its loop. The limits are not for the sites' clients, so they wait for a handler.
func (s *Server) ServeShared(stream *eventloop.Stream, original net.Conn) {
	c := &sharedConnection{original: original}
	c.accept(s.Settings, stream, c)
	c.OnClose(c.closed)
	if !closeIfBanned(c) {
		s.Router.Handle(&c.Conn)
	}
}

// Admit implements layer4.Origin.
func (c *sharedConnection) Admit(next layer4.Handler) bool {
	if last, ok := next.(layer4.Terminal); ok && last.Terminal() {
		c.dropOriginal()
	}
	return c.connection.Admit(next)
}

// Unrouted implements layer4.Origin. It gives the connection to Caddy's HTTP server.
func (c *sharedConnection) Unrouted() {
	switch {
	case c.original == nil, c.TLS() != nil:
		c.CloseWith(layer4.CauseNoRoute, errors.New("a connection whose TLS was terminated cannot go back to Caddy's sites"))
		return
	case !c.server.Sites.Serve(c.original.LocalAddr()):
		c.CloseWith(layer4.CauseNoRoute, errors.New("the HTTP server has stopped, or no longer has the listener wrapper"))
		return
	}
	port := c.original.LocalAddr()
	addrs := Addrs{Port: port, Remote: c.original.RemoteAddr(), Local: port}
	if c.Forwarded() {
		addrs.Remote, addrs.Local = eventloop.NetAddr(c.RemoteAddr()), eventloop.NetAddr(c.LocalAddr())
	}
	if c.Loop().Host().Filtered(c.Stream) {
		c.dropOriginal()
		c.ExpectDial(false)
		filtered := &c.server.Process.filteredConns
		filtered.Add(1)
		c.OnClose(func(eventloop.Cause, error) { filtered.Add(-1) })
		c.server.Sites.TakeFiltered(c.Stream, addrs)
		return
	}
	c.detach(addrs)
}

func (c *sharedConnection) detach(addrs Addrs) {
	pass := limits.PassOf(&c.Client)
	c.Loop().Host().Detach(c.Stream, func(unread []byte) {
		original := c.original
		c.original = nil
		c.server.Sites.TakeBack(original, unread, addrs, pass)
	})
}

func (c *sharedConnection) closed(cause eventloop.Cause, err error) {
	c.dropOriginal()
	c.connection.closed(cause, err)
}

// dropOriginal leaves the socket to the stream alone.
func (c *sharedConnection) dropOriginal() {
	if c.original != nil {
		_ = c.original.Close()
		c.original = nil
	}
}
