package layer4

import (
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// maxPeek is how much input may be needed to choose a route.
const maxPeek = 64 << 10

// A position is where a connection is in its routes.
type position struct {
	router   *Router
	route    int       // the next to try
	handlers []Handler // those of the current route that have yet to run
	outer    *position // where to go on when this router has no route left
}

// Next passes the connection on, with the input that has not been consumed. It
// takes effect when the current callback returns.
func (c *Conn) Next() {
	c.SetReceiver(nil)
	eventloop.CallSoon(c, c.advance)
}

// Handle sends a connection through r's routes, and passes it on if none keeps it.
func (r *Router) Handle(c *Conn) {
	outer := c.position
	c.position = position{router: r, outer: &outer}
	c.advance()
}

// advance runs the next handler, or looks for the next route.
func (c *Conn) advance() {
	p := &c.position
	for len(p.handlers) == 0 {
		switch c.findRoute(nil) {
		case NeedMore:
			c.waitForInput()
			return
		case No:
			if p.outer == nil {
				c.server.unrouted(c)
				return
			}
			*p = *p.outer
		case Yes:
		}
	}
	handler := p.handlers[0]
	p.handlers = p.handlers[1:]
	c.run(handler)
}

// findRoute moves to the first route that does not say No, and enters it if it says Yes.
func (c *Conn) findRoute(peeked []byte) Verdict {
	p := &c.position
	for ; p.route < len(p.router.Routes); p.route++ {
		route := p.router.Routes[p.route]
		verdict := Yes
		if len(route.matchers) > 0 {
			verdict = route.matchers.Match(c, peeked)
		}
		if verdict == Yes {
			p.route++
			p.handlers = route.handlers
		}
		if verdict != No {
			return verdict
		}
	}
	return No
}

// A peeker is the stream's Receiver while a matcher waits. It consumes nothing.
type peeker struct {
	conn    *Conn
	timeout *eventloop.Timer
	silence *eventloop.Timer
}

func (c *Conn) waitForInput() {
	router, p := c.position.router, &peeker{conn: c}
	p.timeout = eventloop.CallLater(c, time.Duration(router.MatchingTimeout), func() {
		c.CloseWith(eventloop.CauseMatchingTimeout, nil)
	})
	if router.OnSilence != nil {
		p.silence = eventloop.CallLater(c, time.Duration(router.OnSilence.After), p.onSilence)
	}
	c.SetReceiver(p)
}

func (p *peeker) OnData(_ *eventloop.Stream, in []byte) int {
	p.silence.Cancel()
	switch {
	case p.conn.findRoute(in[:min(len(in), maxPeek)]) != NeedMore:
		p.finish()
	case len(in) >= maxPeek:
		p.conn.CloseWith(eventloop.CauseTooLarge, fmt.Errorf("no route was chosen by the first %d bytes", maxPeek))
	}
	return 0
}

func (p *peeker) OnEOF(_ *eventloop.Stream, rest []byte) {
	p.conn.sawEOF = true
	p.conn.findRoute(rest)
	p.conn.sawEOF = false // later routes are first asked without the input
	p.finish()
}

// onSilence skips the routes that wait for input.
func (p *peeker) onSilence() {
	c := p.conn
	at := &c.position
	verdict := c.findRoute(nil)
	for ; verdict == NeedMore; verdict = c.findRoute(nil) {
		at.route++
	}
	if verdict == No || len(at.router.Routes[at.route-1].matchers) == 0 {
		at.handlers = at.router.OnSilence.handlers
	}
	p.finish()
}

func (p *peeker) finish() {
	p.timeout.Cancel()
	p.silence.Cancel()
	p.conn.SetReceiver(nil)
	p.conn.advance()
}
