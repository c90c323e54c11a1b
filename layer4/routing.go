package layer4

import "github.com/caddy-ioloop/ioloop/eventloop"

// A position is where a connection is in its routes.
type position struct {
	router *Router
	outer  *position // where to go on when this router has no route left
	chain  *chain    // of the route that it is in, if any
	step   int32     // the next handler in chain
	route  int32     // the next to try
}

func (p *position) hasHandler() bool { return p.chain != nil && int(p.step) < len(p.chain.handlers) }

func (p *position) enter(handlers *chain) { p.chain, p.step = handlers, 0 }

// Next passes the connection on, with the input that has not been consumed. It
// takes effect when the current callback returns.
func (c *Conn) Next() {
	c.SetReceiver(nil)
	eventloop.CallSoon(c, c.advance)
}

// Handle sends a connection through r's routes, and passes it on if none keeps it.
func (r *Router) Handle(c *Conn) {
	c.position = position{router: r, outer: new(c.position)}
	c.advance()
}

// advance runs the next handler, or looks for the next route.
func (c *Conn) advance() {
	p := &c.position
	for !p.hasHandler() {
		if c.silent() {
			c.enterSilentRoute()
			continue
		}
		switch c.findRoute() {
		case NeedMore:
			c.beginMatching().wait()
			return
		case No:
			if p.outer == nil {
				c.matching = nil
				c.server.unrouted(c)
				return
			}
			*p = *p.outer
		case Yes:
		}
	}
	if p.chain.terminal {
		p.outer = nil // there is no way back to it
	}
	p.step++
	c.run(p.chain.handlers[p.step-1])

	// From here on the handler can consume input, which makes what matchers know of
	// it stale. One that went straight to routes of its own has consumed none.
	if c.matching != nil && !c.matching.waiting() {
		c.matching = nil
	}
}

// findRoute moves to the first route that does not say No, and enters it if it says Yes.
func (c *Conn) findRoute() Verdict {
	p := &c.position
	for routes := p.router.Routes; int(p.route) < len(routes); {
		verdict := Yes
		switch route := routes[p.route]; {
		case route.run != nil:
			verdict = route.run.seek(c.beginMatching(), p)
		case len(route.matchers) > 0:
			m := c.beginMatching()
			if verdict = route.matchers.Match(c, m.peeked); verdict == Yes {
				m.keepCaptures()
			}
		}
		if verdict == NeedMore {
			return NeedMore
		}
		if c.matching != nil {
			c.matching.decided = nil
		}
		if p.route++; verdict == Yes {
			p.enter(&routes[p.route-1].chain)
			return Yes
		}
	}
	return No
}
