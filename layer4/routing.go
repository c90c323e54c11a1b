package layer4

// A position is where a client is in its routes.
type position struct {
	router *Router
	outer  *position // where to go on when this router has no route left
	chain  *chain    // of the route that it is in, if any
	step   int32     // the next handler in chain
	route  int32     // the next to try
}

func (p *position) hasHandler() bool { return p.chain != nil && int(p.step) < len(p.chain.handlers) }

func (p *position) enter(handlers *chain) { p.chain, p.step = handlers, 0 }

func (c *Client) enterRouter(r *Router) { c.position = &position{router: r, outer: c.position} }

// takeHandler returns the handler that is to run now, or nil if no route is left.
func (c *Client) takeHandler() Handler {
	p := c.position
	if p == nil {
		return nil
	}
	handler := p.chain.handlers[p.step]
	if p.step++; p.chain.terminal && !p.hasHandler() {
		c.position = nil
	}
	return handler
}

// findRoute moves to the first route that does not say No, and enters it if it says Yes.
func (c *Client) findRoute() Verdict {
	p := c.position
	for routes := p.router.Routes; int(p.route) < len(routes); {
		verdict := Yes
		switch route := routes[p.route]; {
		case route.run != nil:
			verdict = route.run.seek(c)
		case len(route.matchers) > 0:
			m := c.beginMatching()
			if verdict = route.matchers.Match(c, m.peeked); verdict == Yes {
				c.keepCaptures()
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
