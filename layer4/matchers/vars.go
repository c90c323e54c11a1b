package matchers

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// Vars matches when a placeholder or a variable has one of the values given. One
// with no value counts as empty. Its JSON is an object: {"{l4.tls.proto}": ["h2"]}.
type Vars struct {
	Values map[string][]string `json:"-"`

	comparisons []*comparison
	all         layer4.Template // the parts of every comparison
}

type comparison struct {
	subject    layer4.Template
	fixed      map[string]bool // as fold leaves them
	varying    []layer4.Template
	ignoreCase bool
}

// CaddyModule implements caddy.Module.
func (*Vars) CaddyModule() caddy.ModuleInfo { return moduleInfo[Vars]("vars") }

// MarshalJSON implements json.Marshaler.
func (m *Vars) MarshalJSON() ([]byte, error) { return json.Marshal(m.Values) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *Vars) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &m.Values) }

const varsExample = "vars {l4.tls.client.subject.common_name} alice"

// Provision implements caddy.Provisioner.
func (m *Vars) Provision(ctx caddy.Context) error {
	if len(m.Values) == 0 {
		return errors.New("there is nothing to compare; write for example " + varsExample)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Values)) {
		subject, err := compileSubject(key)
		switch {
		case err != nil:
			return err
		case m.Values[key] == nil:
			return fmt.Errorf("%s has no value to compare with; write for example %s", key, varsExample)
		}
		compared := &comparison{subject: subject, fixed: map[string]bool{}, ignoreCase: isName(subject)}
		for _, text := range m.Values[key] {
			if err := compared.add(text); err != nil {
				return err
			}
		}
		m.comparisons, m.all = append(m.comparisons, compared), slices.Concat(m.all, subject, slices.Concat(compared.varying...))
	}
	m.all.Require(ctx)
	return nil
}

// add takes one value, or a global placeholder each of whose lines is one.
func (compared *comparison) add(text string) error {
	value, err := layer4.CompileTemplate(text)
	fixed, isFixed := value.Fixed()
	switch {
	case err != nil:
		return err
	case !isFixed:
		compared.varying = append(compared.varying, value)
		return nil
	}
	lines, err := valuesOf(text, fixed)
	if err != nil {
		return err
	}
	for _, line := range append(lines, fixed) { // the subject may have several lines too
		compared.fixed[compared.fold(line)] = true
	}
	return nil
}

func (compared *comparison) fold(text string) string {
	if compared.ignoreCase {
		return strings.ToLower(text)
	}
	return text
}

// compileSubject takes a text with placeholders, or the name of a variable.
func compileSubject(key string) (layer4.Template, error) {
	subject, err := layer4.CompileTemplate(key)
	fixed, isFixed := subject.Fixed()
	switch {
	case err != nil || !isFixed || fixed != key:
		return subject, err
	case key == "" || strings.ContainsAny(key, `{}"$ `):
		return nil, fmt.Errorf("%q is neither a placeholder nor a variable's name; write for example %s", key, varsExample)
	case strings.HasPrefix(key, "l4."):
		return nil, fmt.Errorf("a placeholder needs its braces; write {%s}", key)
	}
	return layer4.CompileTemplate("{l4.vars." + key + "}")
}

// isName reports whether the subject is a host name, in which letter case means nothing.
func isName(subject layer4.Template) bool {
	return len(subject) == 1 && subject[0].Source != nil && subject[0].Source.IgnoreCase
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*Vars) MatchesDatagrams() {}

// Match implements layer4.Matcher.
func (m *Vars) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	if m.all.Awaits(c, peeked) {
		return layer4.NeedMore
	}
	return verdictOf(slices.ContainsFunc(m.comparisons, func(compared *comparison) bool { return compared.holds(c) }))
}

func (compared *comparison) holds(c *layer4.Client) bool {
	subject, _ := compared.subject.Expand(c)
	subject = compared.fold(subject)
	return compared.fixed[subject] || slices.ContainsFunc(compared.varying, func(template layer4.Template) bool {
		value, err := template.Expand(c)
		return err == nil && compared.fold(value) == subject
	})
}

// UnmarshalCaddyfile reads `vars <placeholder>|<variable> <value>...`.
func (m *Vars) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err != nil {
		return err
	}
	if len(line.Args) < 2 {
		return line.Errorf("needs a placeholder and at least one value; write for example %s", varsExample)
	}
	if err := checkComparison(line.Args[0], line.Args[1:]); err != nil {
		return line.Errorf("%w", err)
	}
	m.Values = map[string][]string{line.Args[0]: line.Args[1:]}
	return line.NoBlock()
}

var _ caddy.Provisioner = (*Vars)(nil)
