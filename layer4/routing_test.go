package layer4

import (
	"strconv"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// countingMatcher matches a name, takes all the input for the client's, and counts how often it is asked.
type countingMatcher struct {
	name  string
	asked *int
}

func (m countingMatcher) OnlyServerNames() []string { return []string{m.name} }

func (m countingMatcher) PeekServerName(_ *Client, peeked []byte) (string, Verdict) {
	*m.asked++
	return string(peeked), Yes
}

func (m countingMatcher) Match(_ *Client, peeked []byte) Verdict {
	if *m.asked++; string(peeked) == m.name {
		return Yes
	}
	return No
}

type matcherFunc func(*Client, []byte) Verdict

func (f matcherFunc) Match(c *Client, peeked []byte) Verdict { return f(c, peeked) }

func connAt(routes ...*Route) *Conn {
	indexServerNames(routes)
	c := Host{}.MakeConn(new(eventloop.Stream), 1, streamOrigin{})
	c.enterRouter(&Router{Routes: routes})
	c.beginMatching()
	return &c
}

type streamOrigin struct{ Origin }

func (streamOrigin) Socket() Socket { return (*eventloop.Stream)(nil) }

func TestThousandsOfRoutesByNameAskOneMatcher(t *testing.T) {
	var routes []*Route
	asked := 0
	for i := range 5000 {
		routes = append(routes, &Route{matchers: MatcherSets{{countingMatcher{"host" + strconv.Itoa(i%2500), &asked}}}})
	}
	c := connAt(routes...)
	c.beginMatching().peeked = []byte("host2499")
	for step, want := range []*Route{routes[2499], routes[4999]} {
		if c.findRoute() != Yes || c.position.chain != &want.chain || asked != step+1 {
			t.Fatalf("step %d reached route %d with %d questions", step, c.position.route, asked)
		}
	}
	if c.findRoute() != No {
		t.Error("a route was taken twice")
	}
}

func TestMatcherThatHasDecidedIsNotAskedForEachByteThatAnotherAwaits(t *testing.T) {
	asked := 0
	decided := matcherFunc(func(c *Client, _ []byte) Verdict {
		asked++
		c.Capture("key", "value")
		return Yes
	})
	slow := matcherFunc(func(_ *Client, peeked []byte) Verdict {
		if len(peeked) < 1000 {
			return NeedMore
		}
		return Yes
	})
	c, input := connAt(&Route{matchers: MatcherSets{{decided, slow}}}), make([]byte, 1000)
	m := c.beginMatching()
	for n := 1; n < len(input); n++ {
		(&inputWait{conn: c}).OnData(nil, input[:n])
	}
	if c.Value("key") != nil {
		t.Error("a capture was kept before its route was taken")
	}
	m.peeked = input
	verdict := c.findRoute()
	if c.matching = nil; verdict != Yes || asked > 2 || c.Value("key") != "value" {
		t.Errorf("got %v and the capture %v, after %d questions", verdict, c.Value("key"), asked)
	}
}

func TestInputInPiecesCostsNothingForEachRouteThatSaysNo(t *testing.T) {
	waiting := func(verdict Verdict, size int) *Route {
		return &Route{matchers: MatcherSets{{matcherFunc(func(_ *Client, peeked []byte) Verdict {
			if len(peeked) < size {
				return NeedMore
			}
			return verdict
		})}}}
	}
	var routes []*Route
	for range 5000 {
		routes = append(routes, waiting(No, 2))
	}
	c := connAt(append(routes, waiting(Yes, 3))...)
	w := &inputWait{conn: c}
	w.OnData(nil, []byte("a"))
	w.OnData(nil, []byte("ab"))
	if c.position.route != 5000 || len(c.matching.decided) > 0 {
		t.Errorf("at route %d, %d verdicts are kept", c.position.route, len(c.matching.decided))
	}
}

func TestValuesAreReplacedAndForgotten(t *testing.T) {
	c := new(Client)
	c.SetValue("a", 1)
	c.SetValue("b", 2)
	c.SetValue("b", 3)
	c.SetValue("a", nil)
	c.SetValue("never set", nil)
	if c.Value("a") != nil || c.Value("b") != 3 || c.values.next != nil {
		t.Errorf("got %v and %v in %+v", c.Value("a"), c.Value("b"), c.values)
	}
}

func TestRoutingAllocatesNothingForAClientThatNobodyWatches(t *testing.T) {
	no, asked := matcherFunc(func(*Client, []byte) Verdict { return No }), 0
	c := connAt(&Route{matchers: MatcherSets{{no}}}, &Route{matchers: MatcherSets{{countingMatcher{"other", &asked}}}}, new(Route))
	for _, logged := range []any{nil, new(trace.Trace)} {
		c.SetValue(trace.Key{}, logged)
		allocations := testing.AllocsPerRun(100, func() {
			c.position.route = 0
			if c.findRoute() != Yes {
				t.Fatal("the last route was not taken")
			}
		})
		if allocations > 0 {
			t.Errorf("with the trace %v, routing made %v allocations", logged, allocations)
		}
	}
}
