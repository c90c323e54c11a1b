package layer4

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Conn is a client with a stream, on its way through a server's routes. Like the
// stream, it is an [eventloop.Owner], and belongs to one loop.
type Conn struct {
	*eventloop.Stream
	Client
}

// MakeConn is for the host, which then gives the Conn to [Router.Handle].
func MakeConn(stream *eventloop.Stream, id uint64, origin Origin) Conn {
	return Conn{stream, Client{origin: origin, id: id}}
}

// Loop returns the loop that the connection is on.
func (c *Conn) Loop() *eventloop.Loop { return c.Stream.Loop() }

// TLS is [Client.TLS].
func (c *Conn) TLS() *tls.ConnectionState { return c.Stream.TLS() }

// RemoteAddr is [Client.RemoteAddr]. Behind another proxy, the stream's own is that proxy's.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.Client.RemoteAddr() }

// LocalAddr is [Client.LocalAddr].
func (c *Conn) LocalAddr() netip.AddrPort { return c.Client.LocalAddr() }

// NetConn is [eventloop.Stream.NetConn], with the client's addresses.
func (c *Conn) NetConn() net.Conn {
	return &netConn{c.Stream.NetConn().(halfCloser), eventloop.NetAddr(c.LocalAddr()), eventloop.NetAddr(c.RemoteAddr())}
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type netConn struct {
	halfCloser
	local, remote net.Addr
}

func (c *netConn) LocalAddr() net.Addr  { return c.local }
func (c *netConn) RemoteAddr() net.Addr { return c.remote }

// Next passes the connection on, with the input that has not been consumed. It
// takes effect when the current callback returns.
func (c *Conn) Next() {
	c.SetReceiver(nil)
	eventloop.CallSoon(c, c.advance)
}

// Handle sends a connection through r's routes, and passes it on if none keeps it.
func (r *Router) Handle(c *Conn) {
	c.enterRouter(r)
	c.advance()
}

// advance runs the next handler, after finding its route.
func (c *Conn) advance() {
	c.ExpectDial(true) // until it is routed
	for c.position != nil && !c.position.hasHandler() {
		if c.silent() {
			c.enterSilentRoute()
			continue
		}
		switch c.findRoute() {
		case NeedMore:
			c.waitForInput()
			return
		case No:
			c.position = c.position.outer
		case Yes:
		}
	}
	if handler := c.takeHandler(); handler == nil {
		c.origin.Unrouted()
	} else if c.origin.Admit(handler) {
		handler.Handle(c)
		if c.isRouted(handler) {
			c.ExpectDial(false)
		}
	}
	c.endMatching()
}

// isRouted reports whether the connection will stay with a handler. The last of a route is taken to keep it, unless it says otherwise.
func (c *Conn) isRouted(handler Handler) bool {
	switch h := handler.(type) {
	case Prelude:
		return false
	case Terminal:
		return h.Terminal()
	}
	return c.position == nil || !c.position.hasHandler()
}

// An inputWait is the stream's Receiver while a matcher needs more input. It consumes nothing.
type inputWait struct {
	conn             *Conn
	timeout, silence *eventloop.Timer
}

func (c *Conn) waitForInput() {
	m, router, w := c.beginMatching(), c.position.router, &inputWait{conn: c}
	m.waiting = true
	w.timeout = eventloop.CallLater(c, time.Duration(router.MatchingTimeout), w.onTimeout)
	if router.OnSilence != nil && len(m.peeked) == 0 {
		w.silence = eventloop.CallLater(c, time.Duration(router.OnSilence.After), w.onSilence)
	}
	c.SetReceiver(w)
}

func (w *inputWait) OnData(_ *eventloop.Stream, in []byte) int {
	w.silence.Cancel()
	m := w.conn.matching
	m.peeked = in[:min(len(in), MaxPeek)]
	switch {
	case w.conn.findRoute() != NeedMore:
		w.finish()
	case len(in) >= MaxPeek:
		w.giveUp(eventloop.CauseTooLarge, fmt.Errorf("no route was chosen by the first %d bytes", MaxPeek))
	case m.decided == nil:
		m.decided = map[*Matcher]decision{}
	}
	m.peeked = nil
	return 0
}

func (w *inputWait) OnEOF(_ *eventloop.Stream, rest []byte) {
	w.conn.matching.peeked, w.conn.matching.sawEOF = rest, true
	w.finish()
}

func (w *inputWait) finish() {
	w.timeout.Cancel()
	w.silence.Cancel()
	w.conn.matching.waiting = false
	w.conn.SetReceiver(nil)
	w.conn.advance()
}

func (w *inputWait) onTimeout() {
	w.giveUp(CauseMatchingTimeout, w.conn.matchingTimedOut(w.conn.BytesIn()))
}

func (w *inputWait) giveUp(cause eventloop.Cause, err error) {
	w.conn.matching = nil
	w.conn.CloseWith(cause, err)
}

// silenceKey finds how many bytes a client had sent when a router found it silent.
type silenceKey struct{ *Router }

func (w *inputWait) onSilence() {
	c := w.conn
	c.SetValue(silenceKey{c.position.router}, c.BytesIn())
	w.finish()
}

// silent holds across the handlers of routes that pass the connection on, until the client speaks.
func (c *Conn) silent() bool {
	router := c.position.router
	return router.OnSilence != nil && c.Value(silenceKey{router}) == c.BytesIn()
}

// enterSilentRoute is findRoute without the routes that wait for input, and with on_silence as the last resort.
func (c *Conn) enterSilentRoute() {
	at := c.position
	routes := at.router.Routes
	verdict := c.findRoute()
	for ; verdict == NeedMore; verdict = c.findRoute() {
		if run := routes[at.route].run; run != nil {
			at.route = run.last
		}
		at.route++
	}
	if verdict == No || len(routes[at.route-1].matchers) == 0 {
		c.SetValue(silenceKey{at.router}, nil)
		at.enter(&at.router.OnSilence.chain)
	}
}
