// Package layer4 is what the author of a handler or a matcher needs.
//
// A [Handler] is a Caddy module in the namespace ioloop.handlers, and a [Matcher]
// is one in ioloop.matchers. A server's [Router] asks the matchers about each new
// [Client], and gives its [Conn] to the handlers of the route that they choose.
// Both kinds run on an event loop, so they must never block.
package layer4

import "github.com/caddy-ioloop/ioloop/eventloop"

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

// A Prelude is a handler that only leads to others, by reading the client's
// address, terminating TLS or choosing among routes. A limit that has to wait until
// the client is known, or until a listener wrapper keeps the connection, applies
// at the first handler that is not a Prelude.
type Prelude interface {
	Prelude()
}

// These are the causes of a close that routing adds to those of package eventloop.
var (
	CauseBadInput            = eventloop.NewCause("bad_input")            // the client broke the protocol
	CauseNoRoute             = eventloop.NewCause("no_route")             // no handler took it
	CauseMatchingTimeout     = eventloop.NewCause("matching_timeout")     // it did not send enough to choose a route
	CauseRefused             = eventloop.NewCause("refused")              // a rule turned it away
	CauseUpstreamUnavailable = eventloop.NewCause("upstream_unavailable") // a service that it needed failed
	CauseEvicted             = eventloop.NewCause("evicted")              // a new client needed its session's room
)
