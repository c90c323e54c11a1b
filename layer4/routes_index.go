package layer4

import (
	"reflect"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// A nameRun is consecutive routes that only name servers, in one protocol. One lookup stands for asking each in turn.
type nameRun struct {
	routes servername.Index
	last   int32
	reader ServerNameMatcher
}

func indexServerNames(routes []*Route) {
	var run *nameRun
	for i, route := range routes {
		names, reader := route.onlyServerNames()
		if reader == nil {
			run = nil
			continue
		}
		if run == nil || !sameProtocol(run.reader, reader) {
			run = &nameRun{reader: reader}
		}
		route.run, run.last = run, int32(i)
		for _, name := range names {
			run.routes.Add(name, i)
		}
	}
}

// onlyServerNames returns no reader if the route depends on anything else.
func (route *Route) onlyServerNames() (names []string, reader ServerNameMatcher) {
	for _, set := range route.matchers {
		if len(set) != 1 {
			return nil, nil
		}
		next, _ := set[0].(ServerNameMatcher)
		if next == nil || next.OnlyServerNames() == nil || reader != nil && !sameProtocol(reader, next) {
			return nil, nil
		}
		names, reader = append(names, next.OnlyServerNames()...), next
	}
	return names, reader
}

func sameProtocol(a, b ServerNameMatcher) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

// seek moves c to the run's next route that matches, or to its last if none does, and returns that route's verdict.
func (run *nameRun) seek(c *Client, t *trace.Trace) Verdict {
	m, p := c.beginMatching(), c.position
	name, verdict := "", No
	if c.canAsk(run.reader) {
		name, verdict = run.reader.PeekServerName(c, m.peeked)
	}
	verdict = m.settle(verdict)
	if verdict == NeedMore {
		if t.Watched() {
			traceObjection(t, p.router.Routes[p.route], run.reader, NeedMore)
		}
		return NeedMore
	}

	end := int(run.last) + 1 // of the routes that say No
	if verdict == Yes {
		if route, found := run.routes.Find(name, int(p.route)); found {
			end = route
		} else {
			verdict = No
		}
	}
	if t.Watched() {
		traceMisses(t, p.router.Routes[p.route:end], run.reader)
	}
	p.route = min(int32(end), run.last)
	return verdict
}
