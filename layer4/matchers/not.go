package matchers

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// Not matches when none of its sets of matchers does, and waits for as long as they do. Its JSON is the list of sets.
type Not struct {
	SetsRaw []caddy.ModuleMap `json:"-" caddy:"namespace=ioloop.matchers"`

	sets layer4.MatcherSets
}

// CaddyModule implements caddy.Module.
func (*Not) CaddyModule() caddy.ModuleInfo { return moduleInfo[Not]("not") }

// MarshalJSON implements json.Marshaler.
func (m *Not) MarshalJSON() ([]byte, error) { return json.Marshal(m.SetsRaw) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *Not) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &m.SetsRaw) }

// Provision implements caddy.Provisioner.
func (m *Not) Provision(ctx caddy.Context) (err error) {
	if len(m.SetsRaw) == 0 || slices.ContainsFunc(m.SetsRaw, func(set caddy.ModuleMap) bool { return len(set) == 0 }) {
		return errors.New(`needs a matcher to negate; write for example "not": [{"ssh": {}}]`)
	}
	m.sets, err = layer4.LoadMatcherSets(ctx, m.SetsRaw)
	return err
}

// Match implements layer4.Matcher.
func (m *Not) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	return negate(m.sets.Match(c, peeked))
}

// PredictTLS implements layer4.TLSPredictor.
func (m *Not) PredictTLS() layer4.Verdict { return negate(m.sets.PredictTLS()) }

func negate(verdict layer4.Verdict) layer4.Verdict {
	if verdict == layer4.NeedMore {
		return verdict
	}
	return verdictOf(verdict == layer4.No)
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*Not) MatchesDatagrams() {}

// UnmarshalCaddyfile reads `not <matcher>`, or a block of matchers that must not all match.
func (m *Not) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	set, err := layer4.ParseMatcherSet(directive.Read(d))
	m.SetsRaw = append(m.SetsRaw, set)
	return err
}

var _ caddy.Provisioner = (*Not)(nil)
