package layer4

import (
	"fmt"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// maxListedMisses is how many of the routes that an index passes over get a line each.
const maxListedMisses = 16

// Trace returns nil for a client that is neither logged nor watched.
func (c *Client) Trace() *trace.Trace {
	t, _ := c.Value(trace.Key{}).(*trace.Trace)
	return t
}

// traceObjection tells of a matcher that has not said Yes.
func traceObjection(t *trace.Trace, route *Route, matcher Matcher, verdict Verdict) {
	kind := trace.Missed
	if verdict == NeedMore {
		kind = trace.Waiting
	}
	t.Observe(trace.Event{Kind: kind, Route: route.place, Text: matcherName(matcher)})
}

// traceMisses tells of the routes that an index has passed over.
func traceMisses(t *trace.Trace, routes []*Route, reader Matcher) {
	if len(routes) > maxListedMisses {
		first, last := routes[0].place, routes[len(routes)-1].place
		t.Printf("%d routes by name, from %s to %s: %s says no", len(routes), first, last, matcherName(reader))
		return
	}
	for _, route := range routes {
		traceObjection(t, route, reader, No)
	}
}

func matcherName(matcher Matcher) string {
	if module, ok := matcher.(caddy.Module); ok {
		return module.CaddyModule().ID.Name()
	}
	return fmt.Sprintf("%T", matcher)
}
