package matchers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

var varsGroups = newGroups("l4.regexp.", layer4.Source{Providers: "a vars_regexp matcher that has this group", Await: awaitGroups})

// awaitedSubjects are what a vars_regexp is waiting for, and so also a matcher that reads its groups.
type awaitedSubjects struct{ layer4.Template }

func awaitGroups(c *layer4.Client, peeked []byte) layer4.Verdict {
	memo := layer4.Memo[awaitedSubjects](c)
	subjects := memo.Template
	memo.Template = nil // they may be groups themselves
	if !subjects.Awaits(c, peeked) {
		return layer4.Yes
	}
	memo.Template = subjects
	return layer4.NeedMore
}

// VarsRegexp matches when a placeholder or a variable fits a pattern, and sets {l4.regexp.*}.
// Its JSON is an object: {"{l4.tls.server_name}": {"name": "tenant", "pattern": "^(\\w+)\\."}}.
type VarsRegexp struct {
	Patterns map[string]*NamedPattern `json:"-"`

	subjects []layer4.Template
	patterns []*capturingPattern
	all      layer4.Template // the parts of every subject
}

// A NamedPattern is a regular expression whose groups become placeholders.
type NamedPattern struct {
	// Name tells its groups from those of other patterns.
	Name string `json:"name,omitempty"`

	// Pattern is in Go's syntax.
	Pattern string `json:"pattern"`
}

// CaddyModule implements caddy.Module.
func (*VarsRegexp) CaddyModule() caddy.ModuleInfo { return moduleInfo[VarsRegexp]("vars_regexp") }

// MarshalJSON implements json.Marshaler.
func (m *VarsRegexp) MarshalJSON() ([]byte, error) { return json.Marshal(m.Patterns) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *VarsRegexp) UnmarshalJSON(text []byte) error {
	return caddy.StrictUnmarshalJSON(text, &m.Patterns)
}

const varsRegexpExample = `vars_regexp {l4.tls.server_name} ^db\d+`

// Provision implements caddy.Provisioner.
func (m *VarsRegexp) Provision(ctx caddy.Context) error {
	if len(m.Patterns) == 0 {
		return errors.New("there is nothing to compare; write for example " + varsRegexpExample)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Patterns)) {
		subject, err := compileSubject(key)
		if err != nil {
			return err
		}
		spec, flags := cmp.Or(m.Patterns[key], new(NamedPattern)), ""
		if isName(subject) {
			flags = "(?i)"
		}
		pattern, err := varsGroups.compile(spec.Name, flags, spec.Pattern)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		varsGroups.source.Provide(ctx, pattern.placeholders()...)
		m.subjects, m.patterns, m.all = append(m.subjects, subject), append(m.patterns, pattern), append(m.all, subject...)
	}
	m.all.Require(ctx)
	return nil
}

// Match implements layer4.Matcher.
func (m *VarsRegexp) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	if m.all.Awaits(c, peeked) {
		layer4.Memo[awaitedSubjects](c).Template = m.all
		return layer4.NeedMore
	}
	for i, pattern := range m.patterns {
		if subject, _ := m.subjects[i].Expand(c); pattern.MatchString(subject) {
			pattern.capture(c, subject)
			return layer4.Yes
		}
	}
	return layer4.No
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*VarsRegexp) MatchesDatagrams() {}

// UnmarshalCaddyfile reads `vars_regexp [<name>] <placeholder>|<variable> <pattern>`.
func (m *VarsRegexp) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err != nil {
		return err
	}
	args, name := line.Args, ""
	if len(args) == 3 {
		name, args = args[0], args[1:]
	}
	if len(args) != 2 {
		return line.Errorf("needs a placeholder and one pattern; write for example %s", varsRegexpExample)
	}
	m.Patterns = map[string]*NamedPattern{args[0]: {Name: name, Pattern: args[1]}}
	return line.NoBlock()
}

var _ caddy.Provisioner = (*VarsRegexp)(nil)
