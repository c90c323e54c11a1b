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

// A Matcher recognizes connections. One value serves all connections, on all loops.
type Matcher interface {
	// Match is given all the input so far, which may be none, and is asked again as
	// more arrives. It says No as early as it can, and neither keeps nor changes peeked.
	Match(c *Conn, peeked []byte) Verdict
}

// A ServerNameMatcher can take part in an index, so that thousands of routes by name cost what one does.
type ServerNameMatcher interface {
	Matcher

	// OnlyServerNames returns the names that it matches, in lower-case ASCII and
	// perhaps with leading * labels, or nil if it has any other condition.
	OnlyServerNames() []string

	// PeekServerName is Match for a ClientHello with any name, which it returns in lower case.
	PeekServerName(c *Conn, peeked []byte) (string, Verdict)
}

// SawEOF tells a Matcher that no more input will come. NeedMore then counts as No.
func (c *Conn) SawEOF() bool { return c.matching != nil && c.matching.sawEOF }

// Memo returns the T in which matchers keep what they have found out about the
// peeked input, so that none of it is read twice. T should be a type of your own.
// It starts as zero, and does so again once a handler has had the stream.
func Memo[T any](c *Conn) *T {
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
func (c *Conn) Capture(key, value any) {
	m := c.beginMatching()
	m.captures = append(m.captures, capture{key, value})
}

// A MatcherSet matches when all its matchers do.
type MatcherSet []Matcher

// Match implements Matcher.
func (set MatcherSet) Match(c *Conn, peeked []byte) Verdict {
	m := c.beginMatching()
	verdict, before := Yes, len(m.captures)
	for i := 0; i < len(set) && verdict != No; i++ {
		if v := m.ask(&set[i], peeked); v != Yes {
			verdict = v
		}
	}
	if verdict != Yes {
		m.captures = m.captures[:before]
	}
	return verdict
}

// MatcherSets match when any one of them does.
type MatcherSets []MatcherSet

// Match implements Matcher.
func (sets MatcherSets) Match(c *Conn, peeked []byte) Verdict {
	verdict := No
	for _, set := range sets {
		switch set.Match(c, peeked) {
		case Yes:
			return Yes
		case NeedMore:
			verdict = NeedMore
		case No:
		}
	}
	return verdict
}

// LoadMatcherSets loads and provisions the matchers of a JSON config.
func LoadMatcherSets(ctx caddy.Context, raw []caddy.ModuleMap) (MatcherSets, error) {
	sets := make(MatcherSets, len(raw))
	for i, modules := range raw {
		names := slices.Sorted(maps.Keys(modules))
		if at := slices.Index(names, "not"); at >= 0 { // it may hold a vars, which reads what the others capture
			names = append(slices.Delete(names, at, at+1), "not")
		}
		for _, name := range names {
			matcher, err := loadModule[Matcher](ctx, matcherModules, name, modules[name])
			if err != nil {
				return nil, err
			}
			sets[i] = append(sets[i], matcher)
		}
	}
	return sets, nil
}
