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

// SawEOF tells a Matcher that no more input will come. NeedMore then counts as No.
func (c *Conn) SawEOF() bool { return c.sawEOF }

// A MatcherSet matches when all its matchers do.
type MatcherSet []Matcher

// Match implements Matcher.
func (set MatcherSet) Match(c *Conn, peeked []byte) Verdict {
	verdict := Yes
	for _, matcher := range set {
		switch v := matcher.Match(c, peeked); {
		case v == No, v == NeedMore && c.sawEOF:
			return No
		case v == NeedMore:
			verdict = NeedMore
		}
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
		for _, name := range slices.Sorted(maps.Keys(modules)) {
			matcher, err := loadModule[Matcher](ctx, matcherModules, name, modules[name])
			if err != nil {
				return nil, err
			}
			sets[i] = append(sets[i], matcher)
		}
	}
	return sets, nil
}
