// Package layer4 is the Caddy app "ioloop". It accepts connections onto event
// loops, chooses a route by their first bytes, and runs that route's handlers.
//
// A [Handler] is a Caddy module in the namespace ioloop.handlers, and a [Matcher]
// is one in ioloop.matchers. Both run on a loop, so they must never block.
package layer4

import (
	"slices"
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

	admission admission
	forwarded bool // its addresses are another proxy's word

	position  position
	matching  *matching // only while matchers are being asked
	helloName *string
	upstream  *string
	values    *connValue
}

// ID returns the connection's number, which no other in this process has.
func (c *Conn) ID() uint64 { return c.id }

// ServerName returns the name that the client asked for by TLS, in lower case, or "".
// Of TLS that is passed through, it is known once a tls matcher has seen the hello.
func (c *Conn) ServerName() string {
	if state := c.TLS(); state != nil {
		return strings.ToLower(state.ServerName)
	}
	if c.helloName != nil {
		return *c.helloName
	}
	return ""
}

// SetServerName is for a matcher that has read a ClientHello. It takes the name in lower case.
func (c *Conn) SetServerName(name string) {
	c.helloName = nil
	if name != "" {
		c.helloName = new(name)
	}
}

// SetUpstream records where the connection was sent, for the access log and the
// admin API. It takes a pointer so that connections can share the text.
func (c *Conn) SetUpstream(address *string) { c.upstream = address }

// connValue is a list, because most connections have no values and the rest have few.
type connValue struct {
	key, value any
	next       *connValue
}

// SetValue keeps a value for later handlers, matchers and placeholders, or with
// nil forgets it. As with a context, the key should be of a type of your own.
func (c *Conn) SetValue(key, value any) {
	at := &c.values
	for *at != nil && (*at).key != key {
		at = &(*at).next
	}
	switch v := *at; {
	case v != nil && value != nil:
		v.value = value
	case v != nil:
		*at = v.next
	case value != nil:
		*at = &connValue{key: key, value: value}
	}
}

// Value returns what SetValue or Capture kept under key, or nil.
func (c *Conn) Value(key any) any {
	if c.matching != nil {
		for _, captured := range slices.Backward(c.matching.captures) {
			if captured.key == key {
				return captured.value
			}
		}
	}
	for v := c.values; v != nil; v = v.next {
		if v.key == key {
			return v.value
		}
	}
	return nil
}
