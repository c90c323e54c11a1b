package layer4

import (
	"maps"
	"slices"
)

// A routeOutline is what a route is made of, by the modules' names.
type routeOutline struct {
	matchers []string
	chain    *chain
}

// outline is called before the route's handlers load, so that a subroute's routes follow their outer one.
func (s *scope) outline(c *chain, matchers []string) {
	s.outlines = append(s.outlines, routeOutline{matchers, c})
}

func (route *Route) matcherNames() (names []string) {
	for _, set := range route.MatchersRaw {
		names = slices.AppendSeq(names, maps.Keys(set))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// EachRoute yields a server's routes in order, inner ones too, with the names of their matchers and handlers.
func (Host) EachRoute(server *Router, yield func(name string, matchers, handlers []string)) {
	for _, route := range server.outlines {
		var handlers []string
		for _, step := range route.chain.steps {
			handlers = append(handlers, step.label.handler)
		}
		yield(route.chain.place, route.matchers, handlers)
	}
}
