package layer4

import (
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
)

// A Verdict is a Matcher's answer.
type Verdict int

// No and Yes are final: more input must not change them.
const (
	No Verdict = iota
	Yes
	NeedMore
)

func (v Verdict) String() string { return [...]string{No: "No", Yes: "Yes", NeedMore: "NeedMore"}[v] }

// A Matcher recognizes clients. One value serves all of them, on all loops.
type Matcher interface {
	// Match is given all the input so far, which may be none, and is asked again as
	// more arrives. It says No as early as it can, and neither keeps nor changes peeked.
	Match(c *Client, peeked []byte) Verdict
}

// A DatagramMatcher also recognizes clients that send datagrams. It is given one at a
// time, and NeedMore asks for the next. Any other Matcher says No to such a client, unasked.
type DatagramMatcher interface {
	Matcher
	MatchesDatagrams()
}

// A ServerNameMatcher can take part in an index, so that thousands of routes by name cost what one does.
type ServerNameMatcher interface {
	Matcher

	// OnlyServerNames returns the names that it matches, in lower-case ASCII and
	// perhaps with leading * labels, or nil if it has any other condition.
	OnlyServerNames() []string

	// PeekServerName is Match for a ClientHello with any name, which it returns in lower case.
	PeekServerName(c *Client, peeked []byte) (string, Verdict)
}

// SawEOF tells a Matcher that no more input will come. NeedMore then counts as No.
func (c *Client) SawEOF() bool {
	m := c.shared().matching
	return m != nil && m.sawEOF
}

// Memo returns the T in which matchers keep what they have found out about the
// peeked input, so that none of it is read twice. T should be a type of your own.
// It starts as zero, and does so again once a handler has had the stream.
func Memo[T any](c *Client) *T {
	m := c.beginMatching()
	for _, memo := range m.memos {
		if found, ok := memo.(*T); ok {
			return found
		}
	}
	memo := new(T)
	m.memos = append(m.memos, memo)
	return memo
}

// Capture is SetValue for a Matcher that is about to say Yes. The value lasts only if the route is taken for that reason.
func (c *Client) Capture(key, value any) {
	m := c.beginMatching()
	m.captures = append(m.captures, capture{key, value})
}

// MatcherSets match when all the matchers of any one set do.
type MatcherSets [][]Matcher

// Match implements Matcher.
func (sets MatcherSets) Match(c *Client, peeked []byte) Verdict {
	return sets.match(c.shared(), peeked, nil)
}

// match tells the client's trace of each set that objects, if it is given the sets' route.
func (sets MatcherSets) match(c *Client, peeked []byte, traced *Route) Verdict {
	verdict := No
	for _, set := range sets {
		ofSet, objector := c.askAll(set, peeked)
		switch ofSet {
		case Yes:
			return Yes
		case NeedMore:
			verdict = NeedMore
		case No:
		}
		if traced != nil {
			traceObjection(c.Trace(), traced, objector, ofSet)
		}
	}
	return verdict
}

// askAll returns a set's verdict and, unless that is Yes, the matcher that gave it.
func (c *Client) askAll(set []Matcher, peeked []byte) (verdict Verdict, objector Matcher) {
	m := c.beginMatching()
	verdict, before := Yes, len(m.captures)
	for i := 0; i < len(set) && verdict != No; i++ {
		if v := c.ask(&set[i], peeked); v != Yes {
			verdict, objector = v, set[i]
		}
	}
	if verdict != Yes {
		m.captures = m.captures[:before]
	}
	return verdict, objector
}

// LoadMatcherSets loads and provisions the matchers of a JSON config.
func LoadMatcherSets(ctx caddy.Context, raw []caddy.ModuleMap) (MatcherSets, error) {
	s, sets := scopeOf(ctx), make(MatcherSets, len(raw))
	ctx = ctx.WithValue(scopeKey{}, s)
	for i, modules := range raw {
		var block []*loadedMatcher
		for _, name := range slices.Sorted(maps.Keys(modules)) {
			provided, required := len(s.provided), len(s.required)
			matcher, err := loadModule[Matcher](ctx, matcherModules, name, modules[name])
			if err != nil {
				return nil, err
			}
			block = append(block, &loadedMatcher{matcher, s.provided[provided:], s.required[required:]})
		}
		sets[i] = providersFirst(block)
	}
	return sets, s.checkRequired()
}
