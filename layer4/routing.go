package layer4

import (
	"fmt"
	"time"

	"go.uber.org/zap"
)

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
	if trace := c.Trace(); trace != nil {
		trace.Route = p.chain.place
	}
	handler := p.chain.handlers[p.step]
	if p.step++; p.chain.terminal && !p.hasHandler() {
		c.position = nil
	}
	return handler
}

// findRoute moves to the first route that does not say No, and enters it if it says Yes.
func (c *Client) findRoute() Verdict {
	for p := c.position; int(p.route) < len(p.router.Routes); {
		if verdict := c.tryRoute(); verdict != No {
			return verdict
		}
	}
	return No
}

// tryRoute asks the next route, and moves past it unless it needs more input.
func (c *Client) tryRoute() Verdict {
	p, verdict := c.position, Yes
	switch route := p.router.Routes[p.route]; {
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
		p.enter(&p.router.Routes[p.route-1].chain)
	}
	return verdict
}

// matchingTimedOut logs that the route that it waits for has not decided by the given number of bytes, and returns that as an error.
func (c *Client) matchingTimedOut(received int64) error {
	at := c.position
	err := fmt.Errorf("route %s still needed more input after %v and %d bytes",
		at.router.Routes[at.route].name, time.Duration(at.router.MatchingTimeout), received)
	Log().Info("a client sent too little to choose a route, and was closed", c.LogField(), zap.Error(err))
	return err
}
