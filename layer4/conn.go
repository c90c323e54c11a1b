// Package layer4 is the Caddy app "ioloop". It accepts connections onto event
// loops, chooses a route by their first bytes, and runs that route's handlers.
//
// A [Handler] is a Caddy module in the namespace ioloop.handlers, and a [Matcher]
// is one in ioloop.matchers. Both run on a loop, so they must never block.
package layer4

import (
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Handler does something with a connection. One value serves all connections, on all loops.
//
// Connections outlive their config, so a Handler must keep working after its
// Cleanup, and must not depend on its caddy.Context.
type Handler interface {
	// Handle takes over the stream, or calls c.Next, now or from a callback.
	Handle(c *Conn)
}

// A Terminal handler can say that it never calls Next. A config that puts anything after it is then refused.
type Terminal interface {
	Terminal() bool
}

// A Conn is a client's stream on its way through a server's routes. Like the
// stream, it is an [eventloop.Owner], and belongs to one loop.
type Conn struct {
	*eventloop.Stream

	id     uint64
	server *Server
	began  time.Duration // since the process started
	worker *worker
	slot   int32 // in worker.conns
	sawEOF bool  // while being matched

	admission admission
	forwarded bool // its addresses are another proxy's word

	position position
	upstream *string
	values   *connValue
}

// ID returns the connection's number, which no other in this process has.
func (c *Conn) ID() uint64 { return c.id }

// ServerName returns the name that the client asked for by TLS, in lower case, or "".
func (c *Conn) ServerName() string {
	if state := c.TLS(); state != nil {
		return strings.ToLower(state.ServerName)
	}
	return ""
}

// SetUpstream records where the connection was sent, for the access log and the
// admin API. It takes a pointer so that connections can share the text.
func (c *Conn) SetUpstream(address *string) { c.upstream = address }

// connValue is a list, because most connections have no values and the rest have few.
type connValue struct {
	key, value any
	next       *connValue
}

// SetValue keeps a value for later handlers, matchers and placeholders. As with a
// context, the key should be of a type of your own.
func (c *Conn) SetValue(key, value any) {
	for v := c.values; v != nil; v = v.next {
		if v.key == key {
			v.value = value
			return
		}
	}
	c.values = &connValue{key, value, c.values}
}

// Value returns what SetValue kept under key, or nil.
func (c *Conn) Value(key any) any {
	for v := c.values; v != nil; v = v.next {
		if v.key == key {
			return v.value
		}
	}
	return nil
}
