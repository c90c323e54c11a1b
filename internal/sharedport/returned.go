package sharedport

import (
	"io"
	"net"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// Serve implements server.Sites.
func (ps *Ports) Serve(port net.Addr) bool { return ps.portFor(port) != nil }

// TakeBack implements server.Sites.
func (ps *Ports) TakeBack(original net.Conn, unread []byte, addrs server.Addrs, pass *limits.Pass) {
	conn := &returnedConn{Conn: original, unread: unread, Addrs: addrs, ports: ps, pass: pass}
	ps.returned.Store(conn, nil)
	if !conn.closeIfBanned() {
		ps.giveToCaddy(conn)
	}
}

// TakeFiltered implements server.Sites.
func (ps *Ports) TakeFiltered(stream *eventloop.Stream, addrs server.Addrs) {
	ps.giveToCaddy(&returnedConn{Conn: filteredConn{stream.NetConn().(streamConn), addrs.Port}, Addrs: addrs, ports: ps})
}

// closeBanned closes the banned ones among the connections that went back to the sites.
func (ps *Ports) closeBanned() (closed int) {
	for conn := range ps.returned.Range {
		if conn.(*returnedConn).closeIfBanned() {
			closed++
		}
	}
	return closed
}

// A streamConn is the result of [eventloop.Stream.NetConn].
type streamConn interface {
	net.Conn
	CloseWrite() error
	Flush() error
}

// A filteredConn is a site's connection that stays on its loop.
type filteredConn struct {
	streamConn
	port net.Addr
}

// LocalAddr has a Unix socket's path, which a stream does not keep.
func (c filteredConn) LocalAddr() net.Addr { return c.port }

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
	unread []byte
	server.Addrs
	ports *Ports
	pass  *limits.Pass
}

func (c *returnedConn) Close() error {
	c.ports.returned.Delete(c)
	c.pass.ReleaseAll()
	return c.Conn.Close()
}

func (c *returnedConn) closeIfBanned() bool {
	for _, address := range [...]net.Addr{c.Remote, c.Conn.RemoteAddr()} {
		if tcp, ok := address.(*net.TCPAddr); ok && c.ports.process.State.Banned(tcp.AddrPort().Addr()) {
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
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *returnedConn) RemoteAddr() net.Addr { return c.Remote }

func (c *returnedConn) LocalAddr() net.Addr { return c.Local }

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
