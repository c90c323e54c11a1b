package matchers

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// groups are a family of placeholders for what patterns capture: <prefix><group> and
// <prefix><name>.<group>, where a group is a number or a name.
type groups struct {
	prefix string
	source layer4.Source
}

func newGroups(prefix string, source layer4.Source) *groups {
	g := &groups{prefix, source}
	layer4.RegisterPlaceholders(prefix, &g.source, g.placeholder)
	return g
}

// groupsKey finds a pattern's match. The last one to match is also kept under the empty name.
type groupsKey struct {
	*groups
	name string
}

// A patternMatch has its groups worked out when a placeholder asks, so that a client keeps little.
type patternMatch struct {
	pattern *regexp.Regexp
	subject string
}

type capturingPattern struct {
	*regexp.Regexp
	key groupsKey
}

var word = regexp.MustCompile(`^\w*$`)

func (g *groups) compile(name, flags, pattern string) (*capturingPattern, error) {
	if !word.MatchString(name) {
		return nil, fmt.Errorf("%q cannot name a pattern; use letters, digits and underscores", name)
	}
	compiled, err := compilePattern(flags, pattern)
	return &capturingPattern{compiled, groupsKey{g, name}}, err
}

// capture takes a subject that the pattern matches.
func (p *capturingPattern) capture(c *layer4.Client, subject string) {
	match := &patternMatch{p.Regexp, subject}
	c.Capture(groupsKey{p.key.groups, ""}, match)
	if p.key.name != "" {
		c.Capture(p.key, match)
	}
}

// placeholders returns the names of all that the pattern sets.
func (p *capturingPattern) placeholders() (names []string) {
	for number, name := range p.SubexpNames() {
		for _, group := range []string{strconv.Itoa(number), name} {
			names = append(names, p.key.prefix+group, p.key.prefix+p.key.name+"."+group)
		}
	}
	return names
}

func (g *groups) placeholder(rest string) layer4.Placeholder {
	name, group, named := strings.Cut(rest, ".")
	if !named {
		name, group = "", rest
	}
	if group == "" || !word.MatchString(name+group) {
		return nil
	}
	var key any = groupsKey{g, name}
	number, notNumber := strconv.Atoi(group)
	return func(c *layer4.Client) (string, bool) {
		match, ok := c.Value(key).(*patternMatch)
		if !ok {
			return "", false
		}
		i := number
		if notNumber != nil {
			i = match.pattern.SubexpIndex(group)
		}
		if i < 0 || i > match.pattern.NumSubexp() {
			return "", false
		}
		return match.pattern.FindStringSubmatch(match.subject)[i], true
	}
}
