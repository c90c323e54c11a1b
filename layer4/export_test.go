package layer4

// RouteOf returns the number of the route that input takes when it arrives in pieces
// that end at the given offsets, and then ends. It is 0 if no route matches.
func RouteOf(c *Conn, matchers []MatcherSets, input []byte, ends []int) int {
	routes := make([]*Route, len(matchers))
	for i := range routes {
		routes[i] = &Route{matchers: matchers[i]}
	}
	c.position = connAt(routes...).position
	m := c.beginMatching()
	verdict := c.findRoute()
	for ; verdict == NeedMore; verdict = c.findRoute() {
		if m.sawEOF = len(ends) == 0; !m.sawEOF {
			m.peeked, ends = input[:ends[0]], ends[1:]
		}
		if m.decided == nil {
			m.decided = map[*Matcher]decision{}
		}
	}
	if verdict == No {
		return 0
	}
	return int(c.position.route)
}

// RouteByAskingEach is what RouteOf should return: it has all the input, and uses no index.
func RouteByAskingEach(c *Conn, matchers []MatcherSets, input []byte) int {
	c.beginMatching().sawEOF = true
	for i, sets := range matchers {
		if sets.Match(c, input) == Yes {
			return i + 1
		}
	}
	return 0
}
