package layer4

import (
	"errors"
	"io"
	"net"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// serveShared is serve for a duplicate of a connection that Caddy accepted. The
// original is kept for as long as the connection may go back.
func (s *Server) serveShared(stream *eventloop.Stream, original net.Conn) {
	c := s.newConn(stream)
	c.worker.originals[c] = original
	c.begin()
}

// takeOriginal returns nil if the connection can no longer go back.
func (c *Conn) takeOriginal() net.Conn {
	original := c.worker.originals[c]
	delete(c.worker.originals, c)
	return original
}

// dropOriginal leaves the socket to the stream alone.
func (c *Conn) dropOriginal() {
	if original := c.takeOriginal(); original != nil {
		_ = original.Close()
	}
}

// handBack gives a connection that no route has kept to Caddy's HTTP server.
func (c *Conn) handBack() {
	original := c.worker.originals[c]
	switch {
	case original == nil, c.TLS() != nil:
		c.CloseWith(eventloop.CauseNoRoute, errors.New("a connection whose TLS was terminated cannot go back to Caddy's sites"))
		return
	case portFor(original.LocalAddr()) == nil:
		c.CloseWith(eventloop.CauseNoRoute, errors.New("the HTTP server has stopped, or no longer has the listener wrapper"))
		return
	}
	returned := &returnedConn{Conn: original, remote: original.RemoteAddr(), local: original.LocalAddr()}
	if c.forwarded {
		returned.remote, returned.local = eventloop.NetAddr(c.RemoteAddr()), eventloop.NetAddr(c.LocalAddr())
	}
	c.Detach(func(unread []byte) {
		c.takeOriginal()
		returned.unread = unread
		giveToCaddy(returned)
	})
}

// A returnedConn is Caddy's own connection, with the input that matchers have seen and the addresses that we know.
type returnedConn struct {
	net.Conn
	unread        []byte
	remote, local net.Addr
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
