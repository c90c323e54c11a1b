package matchers

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// ServerNameSource is the source of {l4.tls.server_name}, which a handler that terminates TLS provides too.
var ServerNameSource = &layer4.Source{Providers: "a tls matcher or handler", Await: awaitHello, AwaitProvides: true, IgnoreCase: true}

func init() {
	layer4.RegisterPlaceholder("l4.tls.server_name", ServerNameSource, func(c *layer4.Client) (string, bool) {
		name := c.ServerName()
		return name, name != ""
	})
}

func awaitHello(c *layer4.Client, peeked []byte) layer4.Verdict {
	switch {
	case c.IsDatagram():
		return awaitQUIC(c, peeked)
	case c.TLS() != nil:
		return layer4.Yes
	}
	_, verdict := peekHello(c, peeked)
	return verdict
}

// TLS matches a ClientHello that meets all its conditions. Its JSON is an object
// of them: "alpn", "version", and Caddy's tls.handshake_match modules, such as "sni".
type TLS struct {
	ConditionsRaw caddy.ModuleMap `json:"-" caddy:"namespace=tls.handshake_match"`

	conditions []condition
	onlyNames  []string
}

// CaddyModule implements caddy.Module.
func (*TLS) CaddyModule() caddy.ModuleInfo { return moduleInfo[TLS]("tls") }

// MarshalJSON implements json.Marshaler.
func (m *TLS) MarshalJSON() ([]byte, error) {
	if m.ConditionsRaw == nil {
		return []byte("{}"), nil
	}
	return json.Marshal(m.ConditionsRaw)
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *TLS) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &m.ConditionsRaw) }

// Provision implements caddy.Provisioner.
func (m *TLS) Provision(ctx caddy.Context) error {
	if layer4.NetworksOf(ctx) == layer4.Datagrams {
		warnIfMistyped(errors.New("tls matches only streams, and only UDP comes here; write quic"))
	}
	return m.load(ctx)
}

func (m *TLS) load(ctx caddy.Context) error {
	ServerNameSource.Provide(ctx)
	// Backwards puts those on names first, which are the cheapest and rule out the most.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(m.ConditionsRaw))) {
		loaded, err := loadCondition(ctx, name, m.ConditionsRaw[name])
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		m.conditions = append(m.conditions, loaded)
		if sni, ok := loaded.(*serverNames); ok && len(m.ConditionsRaw) == 1 {
			m.onlyNames = sni.names
		}
	}
	return nil
}

// Match implements layer4.Matcher.
func (m *TLS) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	h, verdict := peekHello(c, peeked)
	if verdict != layer4.Yes {
		return verdict
	}
	return verdictOf(m.holds(h))
}

// PredictTLS implements layer4.TLSPredictor.
func (m *TLS) PredictTLS() layer4.Verdict {
	if len(m.conditions) > 0 {
		return layer4.NeedMore
	}
	return layer4.Yes
}

// MatchHandshake is Match for a hello that crypto/tls has read. Any goroutine may call it.
func (m *TLS) MatchHandshake(info *tls.ClientHelloInfo) bool {
	return len(m.conditions) == 0 ||
		m.holds(&hello{Hello: tlswire.Hello{ServerName: servername.Clean(info.ServerName), Protocols: info.SupportedProtos}, info: info})
}

func (m *TLS) holds(h *hello) bool {
	for _, condition := range m.conditions {
		if !condition.holds(h) {
			return false
		}
	}
	return true
}

// OnlyServerNames implements layer4.ServerNameMatcher.
func (m *TLS) OnlyServerNames() []string { return m.onlyNames }

// PeekServerName implements layer4.ServerNameMatcher.
func (*TLS) PeekServerName(c *layer4.Client, peeked []byte) (string, layer4.Verdict) {
	h, verdict := peekHello(c, peeked)
	if verdict != layer4.Yes {
		return "", verdict
	}
	return h.ServerName, verdict
}

// UnmarshalCaddyfile reads one condition on the same line, or several in a block:
//
//	tls {
//		sni <name>...
//		sni_regexp [<name>] <pattern>
//		alpn <protocol>...
//		version 1.0|1.1|1.2|1.3...
//		not <condition>
//		<any other tls.handshake_match module>
//	}
func (m *TLS) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err == nil {
		m.ConditionsRaw, err = parseConditions(line)
	}
	return err
}

func parseConditions(line directive.Line) (caddy.ModuleMap, error) {
	conditions := map[string]any{}
	for _, line := range line.RestOrBlock() {
		var err error
		conditions[line.Name], err = parseCondition(line, conditions[line.Name])
		if err != nil {
			return nil, err
		}
	}
	raw := caddy.ModuleMap{}
	for name, config := range conditions {
		var err error
		raw[name], err = json.Marshal(config)
		if err != nil {
			return nil, err
		}
	}
	return raw, nil
}

// parseCondition adds a line to what earlier ones of its name have said.
func parseCondition(line directive.Line, earlier any) (any, error) {
	switch line.Name {
	case "sni":
		names, _ := earlier.([]string)
		err := namesOption(&names)(line)
		return names, err
	case "alpn":
		protocols, _ := earlier.([]string)
		err := protocolsOption(&protocols)(line)
		return protocols, err
	case "version":
		versions, _ := earlier.([]string)
		err := versionsOption(&versions)(line)
		return versions, err
	case "sni_regexp":
		if last := len(line.Args) - 1; last >= 0 {
			if err := checkNamePattern(line.Args[last]); err != nil {
				return nil, line.Errorf("%w", err)
			}
		}
	case "not":
		sets, _ := earlier.([]caddy.ModuleMap)
		set, err := parseConditions(line)
		return append(sets, set), err
	}
	if earlier != nil {
		return nil, line.Errorf("is given twice; put its conditions together")
	}
	info, err := findCondition(line.Name)
	if err != nil {
		return nil, line.Errorf("%w", err)
	}
	module, ok := info.New().(caddyfile.Unmarshaler)
	if !ok {
		return nil, line.Errorf("this condition has no Caddyfile form; configure it in JSON")
	}
	return module, module.UnmarshalCaddyfile(line.Dispenser())
}

var (
	_ layer4.ServerNameMatcher = (*TLS)(nil)
	_ caddy.Provisioner        = (*TLS)(nil)
)
