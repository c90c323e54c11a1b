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
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// Vars matches when a placeholder has one of the values given. A placeholder
// with no value counts as empty. Its JSON is an object: {"{l4.tls.proto}": ["h2"]}.
type Vars struct {
	Values map[string][]string `json:"-"`

	comparisons              []comparison
	needsHello, needsRequest bool
}

type comparison struct {
	subject    layer4.Template
	values     []layer4.Template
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
func (m *Vars) Provision(caddy.Context) error {
	if len(m.Values) == 0 {
		return errors.New("there is nothing to compare; write for example " + varsExample)
	}
	for _, key := range slices.Sorted(maps.Keys(m.Values)) {
		subject, err := m.compile(key)
		fixed, isFixed := subject.Fixed()
		switch {
		case err != nil:
			return err
		case isFixed && fixed == key:
			return fmt.Errorf("%q is not a placeholder, and ioloop does not have caddy-l4's variables; write for example %s", key, varsExample)
		case len(m.Values[key]) == 0:
			return fmt.Errorf("%s has no value to compare with; write for example %s", key, varsExample)
		}
		compared := comparison{subject: subject, ignoreCase: key == "{"+serverNamePlaceholder+"}" || key == "{"+hostPlaceholder+"}"}
		for _, text := range m.Values[key] {
			value, err := m.compile(text)
			if err != nil {
				return err
			}
			if len(value) == 0 && text != "" { // it would match every client that lacks a value
				return fmt.Errorf("%s is empty; set it or remove it", text)
			}
			compared.values = append(compared.values, value)
		}
		m.comparisons = append(m.comparisons, compared)
	}
	return nil
}

func (m *Vars) compile(text string) (layer4.Template, error) {
	template, err := layer4.CompileTemplate(text)
	for _, part := range template {
		m.needsHello = m.needsHello || part.Name == serverNamePlaceholder || strings.HasPrefix(part.Name, capturePrefix)
		m.needsRequest = m.needsRequest || part.Name == hostPlaceholder
	}
	return template, err
}

// Match implements layer4.Matcher. It waits for a value that is still on its
// way, or the verdict would depend on how the input was cut.
func (m *Vars) Match(c *layer4.Conn, peeked []byte) layer4.Verdict {
	if m.awaitsInput(c, peeked) && !c.SawEOF() {
		return layer4.NeedMore
	}
	return verdictOf(slices.ContainsFunc(m.comparisons, func(compared comparison) bool { return compared.holds(c) }))
}

func (m *Vars) awaitsInput(c *layer4.Conn, peeked []byte) bool {
	if m.needsHello && c.TLS() == nil {
		if _, verdict := peekHello(c, peeked); verdict == layer4.NeedMore {
			return true
		}
	}
	if m.needsRequest {
		_, verdict := peekRequest(c, peeked)
		return verdict == layer4.NeedMore
	}
	return false
}

func (compared comparison) holds(c *layer4.Conn) bool {
	subject, _ := compared.subject.Expand(c)
	return slices.ContainsFunc(compared.values, func(template layer4.Template) bool {
		value, err := template.Expand(c)
		return err == nil && (value == subject || compared.ignoreCase && strings.EqualFold(value, subject))
	})
}

// UnmarshalCaddyfile reads `vars <placeholder> <value>...`.
func (m *Vars) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) < 2 {
		return line.Errorf("needs a placeholder and at least one value; write for example %s", varsExample)
	}
	m.Values = map[string][]string{line.Args[0]: line.Args[1:]}
	return line.NoBlock()
}

var _ caddy.Provisioner = (*Vars)(nil)
