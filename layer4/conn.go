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
	return &netConn{c.forReading().NetConn().(halfCloser), eventloop.NetAddr(c.LocalAddr()), eventloop.NetAddr(c.RemoteAddr())}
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

// Next passes the connection on, with the input that has not been consumed. It takes effect when the current
// callback returns. A handler that then reads, writes or calls Next again ends the connection, and is logged.
func (c *Conn) Next() {
	if c.turn().allows("called Next", holding) {
		c.Stream.SetReceiver(nil)
		c.next(c)
	}
}

// Handle sends a connection through r's routes, and passes it on if none keeps it.
func (r *Router) Handle(c *Conn) { c.enter(c, r) }

func (c *Conn) cut(err error) { c.Abort(eventloop.CauseHandlerError, err) }

// advance runs the next handler, after finding its route.
func (c *Conn) advance() {
	c.ExpectDial(true) // until it is routed
	host := c.Loop().Host()
	host.Blame(Matcher.Match)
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
	next := c.takeStep()
	switch {
	case next == nil:
		c.origin.Unrouted()
	case c.origin.Admit(next.handler):
		host.Blame(next.handle)
		next.handler.Handle(c.forStep(next))
		host.Blame(nil)
		if c.isRouted(next.handler) {
			c.ExpectDial(false)
		}
	}
	c.endMatching()
}

// forStep returns the Conn to give to a handler.
func (c *Conn) forStep(next *step) *Conn {
	if next.final != nil {
		return c
	}
	own := &struct {
		turn turn
		conn Conn
	}{turn: newTurn(c, next.label)}
	own.conn = Conn{c.Stream, Client{origin: &own.turn, id: c.id}}
	return &own.conn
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
	c.Trace().Printf("the client is silent, so the routes that wait for input are passed over")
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
	at, t := c.position, c.Trace()
	for int(at.route) < len(at.router.Routes) {
		route := at.router.Routes[at.route]
		if len(route.matchers) == 0 {
			at.route++ // on_silence takes its place
			break
		}
		switch c.tryRoute(t) {
		case Yes:
			return
		case NeedMore:
			if route.run != nil {
				at.route = route.run.last
			}
			at.route++
		case No:
		}
	}
	c.SetValue(silenceKey{at.router}, nil)
	at.enter(&at.router.OnSilence.chain, t)
}
