package process

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A sharedConnection is a duplicate of a connection that Caddy accepted on a port that its sites use.
type sharedConnection struct {
	connection
	original net.Conn // for as long as it may go back
}

// serveShared is serve for such a duplicate. The limits are not for the sites' clients, so they wait for a handler.
func (s *Server) serveShared(stream *eventloop.Stream, original net.Conn) {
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
	case portFor(c.original.LocalAddr()) == nil:
		c.CloseWith(layer4.CauseNoRoute, errors.New("the HTTP server has stopped, or no longer has the listener wrapper"))
		return
	}
	peer, port := c.original.RemoteAddr(), c.original.LocalAddr()
	returned := &returnedConn{Conn: c.original, port: port, remote: peer, local: port}
	if c.Forwarded() {
		returned.remote, returned.local = eventloop.NetAddr(c.RemoteAddr()), eventloop.NetAddr(c.LocalAddr())
	}
	if c.Loop().Host().Filtered(c.Stream) { // it stays on its loop, and the site reads and writes through the filters
		c.dropOriginal()
		c.ExpectDial(false)
		returned.Conn = filteredConn{c.Stream.NetConn().(streamConn)}
		filteredConns.Add(1)
		c.OnClose(func(eventloop.Cause, error) { filteredConns.Add(-1) })
		giveToCaddy(returned)
		return
	}
	c.Loop().Host().Detach(c.Stream, func(unread []byte) {
		c.original, returned.unread = nil, unread
		returnedConns.Store(returned, nil)
		if !returned.closeIfBanned() {
			giveToCaddy(returned)
		}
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

// A streamConn is the result of [eventloop.Stream.NetConn].
type streamConn interface {
	net.Conn
	CloseWrite() error
	Flush() error
}

// A filteredConn is a site's connection that stays on its loop.
type filteredConn struct{ streamConn }

// filteredConns counts those that are open.
var filteredConns atomic.Int64

// Write returns once the kernel has the bytes, as a socket's does. Caddy would otherwise
// take an answer for sent, and exit, while a filter still holds its end.
func (c filteredConn) Write(p []byte) (int, error) {
	n, err := c.streamConn.Write(p)
	if err == nil {
		err = c.Flush()
	}
	return n, err
}

// A returnedConn is a connection for Caddy's sites, with the input that matchers have seen and the addresses that we know.
type returnedConn struct {
	net.Conn
	unread        []byte
	port          net.Addr // the socket's own local address
	remote, local net.Addr
}

// returnedConns holds those that are open as its keys, so that a ban can close them.
var returnedConns sync.Map

func (c *returnedConn) Close() error {
	returnedConns.Delete(c)
	return c.Conn.Close()
}

func (c *returnedConn) closeIfBanned() bool {
	for _, address := range [...]net.Addr{c.remote, c.Conn.RemoteAddr()} {
		if tcp, ok := address.(*net.TCPAddr); ok && Bans.Has(tcp.AddrPort().Addr()) {
			return c.Close() == nil
		}
	}
	return false
}

func (c *returnedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *returnedConn) RemoteAddr() net.Addr { return c.remote }
func (c *returnedConn) LocalAddr() net.Addr  { return c.local }

// ReadFrom lets the HTTP server send files with sendfile.
func (c *returnedConn) ReadFrom(r io.Reader) (int64, error) {
	if direct, ok := c.Conn.(io.ReaderFrom); ok {
		return direct.ReadFrom(r)
	}
	return io.Copy(c.Conn, r)
}

// CloseWrite lets the HTTP server end an answer in order while a request is still coming.
func (c *returnedConn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}
