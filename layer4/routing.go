package layer4

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// A position is where a client is in its routes.
type position struct {
	router *Router
	outer  *position // where to go on when this router has no route left
	chain  *chain    // of the route that it is in, if any
	step   int32     // the next handler in chain
	route  int32     // the next to try
}

func (p *position) hasHandler() bool { return p.chain != nil && int(p.step) < len(p.chain.steps) }

// isFinal reports whether a Terminal handler has the client.
func (p *position) isFinal() bool { return p.chain != nil && p.chain.terminal && !p.hasHandler() }

func (p *position) enter(handlers *chain, t *trace.Trace) {
	p.chain, p.step = handlers, 0
	if t.Watched() {
		t.Observe(trace.Event{Kind: trace.Taken, Route: handlers.place})
	}
}

// finalPosition is shared by all the clients of a Terminal handler, and never changes.
// It has no routes, so that those clients do not keep their config alive.
func finalPosition(last *label) *position {
	return &position{router: new(Router), chain: &chain{steps: []step{{label: last}}, terminal: true}, step: 1}
}

func (c *Client) enterRouter(r *Router) { c.position = &position{router: r, outer: c.position} }

// takeStep returns the handler that is to run now, or nil if no route is left.
func (c *Client) takeStep() *step {
	p := c.position
	if p == nil {
		return nil
	}
	next := &p.chain.steps[p.step]
	p.step++
	if t := c.Trace(); t != nil {
		t.Route = p.chain.place
		if t.Watched() {
			t.Observe(trace.Event{Kind: trace.Handled, Route: t.Route, Text: next.label.handler})
		}
	}
	if next.final != nil {
		c.position = next.final
	}
	return next
}

// findRoute moves to the first route that does not say No, and enters it if it says Yes.
func (c *Client) findRoute() Verdict {
	t := c.Trace()
	for p := c.position; int(p.route) < len(p.router.Routes); {
		if verdict := c.tryRoute(t); verdict != No {
			return verdict
		}
	}
	return No
}

// tryRoute asks the next route, and moves past it unless it needs more input.
func (c *Client) tryRoute(t *trace.Trace) Verdict {
	p, verdict := c.position, Yes
	switch route := p.router.Routes[p.route]; {
	case route.run != nil:
		verdict = route.run.seek(c, t)
	case len(route.matchers) > 0:
		verdict = c.askRoute(route, t)
	}
	if verdict == NeedMore {
		return NeedMore
	}
	if c.matching != nil {
		c.matching.decided = nil
	}
	if verdict == Yes {
		p.enter(&p.router.Routes[p.route].chain, t)
	}
	p.route++
	return verdict
}

func (c *Client) askRoute(route *Route, t *trace.Trace) Verdict {
	var traced *Route
	if t.Watched() {
		traced = route
	}
	verdict := route.matchers.match(c, c.beginMatching().peeked, traced)
	if verdict == Yes {
		c.keepCaptures()
	}
	return verdict
}

// matchingTimedOut logs that the route that it waits for has not decided by the given number of bytes, and returns that as an error.
func (c *Client) matchingTimedOut(received int64) error {
	at := c.position
	err := fmt.Errorf("route %s still needed more input after %v and %d bytes",
		at.router.Routes[at.route].description, time.Duration(at.router.MatchingTimeout), received)
	Log().Info("a client sent too little to choose a route, and was closed", c.LogField(), zap.Error(err))
	return err
}
