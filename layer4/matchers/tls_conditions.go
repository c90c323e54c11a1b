package matchers

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const (
	conditionNamespace = "tls.handshake_match"
	maxProtocolLength  = 255
)

var nameGroups = newGroups("tls.regexp.", layer4.Source{Providers: "a tls sni_regexp matcher", Await: awaitHello})

// A condition is something that a hello must meet. Those on names are ours,
// with the JSON of Caddy's: its sni expands placeholders on every call, and its
// sni_regexp minds letter case and takes a {2} for a placeholder.
type condition interface{ holds(*hello) bool }

func findCondition(name string) (caddy.ModuleInfo, error) {
	info, err := caddy.GetModule(conditionNamespace + "." + name)
	if err != nil {
		known := []string{"alpn", "version"}
		for _, module := range caddy.GetModules(conditionNamespace) {
			known = append(known, module.ID.Name())
		}
		return info, fmt.Errorf("not a condition of tls; %s, and put server names after sni", directive.Suggest(name, known))
	}
	return info, nil
}

func loadCondition(ctx caddy.Context, name string, config json.RawMessage) (condition, error) {
	switch name {
	case "sni":
		return loadServerNames(config)
	case "sni_regexp":
		nameGroups.source.Provide(ctx)
		return loadNamePattern(config)
	case "alpn":
		return loadProtocols(config)
	case "version":
		return loadVersions(config)
	case "not":
		return loadNoneOf(ctx, config)
	case "remote_ip":
		layer4.Restrict(ctx, byAddress)
	}
	info, err := findCondition(name)
	if err != nil {
		return nil, err
	}
	module, err := ctx.LoadModuleByID(string(info.ID), config)
	if err != nil {
		return nil, err
	}
	matcher, ok := module.(caddytls.ConnectionMatcher)
	if !ok {
		return nil, fmt.Errorf("the module %s does not match handshakes", info.ID)
	}
	return moduleCondition{matcher, name == "remote_ip" || name == "local_ip"}, nil
}

// loadList allows an empty list, which matches nobody, so that a program can remove the last entry.
func loadList(config json.RawMessage) (list []string, err error) {
	if json.Unmarshal(config, &list) != nil || list == nil {
		return nil, errors.New(`needs a list of texts; write for example ["example.com"]`)
	}
	return list, nil
}

type serverNames struct {
	names []string
	index servername.Index
}

func loadServerNames(config json.RawMessage) (condition, error) {
	texts, err := loadList(config)
	if err != nil {
		return nil, err
	}
	return newServerNames(texts)
}

func newServerNames(texts []string) (*serverNames, error) {
	words, err := expandList(texts)
	if err != nil {
		return nil, err
	}
	sni := &serverNames{names: make([]string, len(words))}
	for i, word := range words {
		sni.names[i], err = servername.Parse(word)
		if err != nil {
			return nil, err
		}
		warnIfMistyped(checkName(word))
		sni.index.Add(sni.names[i], 0)
	}
	return sni, nil
}

func (sni *serverNames) holds(h *hello) bool { return sni.index.Has(h.ServerName) }

type protocols []string

type protocolKey struct{}

func loadProtocols(config json.RawMessage) (condition, error) {
	list, err := loadList(config)
	if err == nil {
		list, err = expandEach(list)
	}
	if slices.ContainsFunc(list, func(protocol string) bool { return protocol == "" || len(protocol) > maxProtocolLength }) {
		return nil, fmt.Errorf("a protocol must have 1 to %d bytes; write for example h2", maxProtocolLength)
	}
	return protocols(list), err
}

func (wanted protocols) holds(h *hello) bool {
	i := slices.IndexFunc(wanted, func(protocol string) bool { return slices.Contains(h.Protocols, protocol) })
	if i >= 0 && h.captures() {
		h.conn.Capture(protocolKey{}, &wanted[i])
	}
	return i >= 0
}

// TakeALPN returns the protocol for which a `tls alpn` matcher chose the
// connection's route, or "". It is for the handler that ends TLS, and returns it once.
func TakeALPN(c *layer4.Client) string {
	protocol, ok := c.Value(protocolKey{}).(*string)
	if !ok {
		return ""
	}
	c.SetValue(protocolKey{}, nil)
	return *protocol
}

type namePattern struct{ *capturingPattern }

func loadNamePattern(config json.RawMessage) (condition, error) {
	var spec caddytls.MatchRegexp
	if err := caddy.StrictUnmarshalJSON(config, &spec); err != nil {
		return nil, err
	}
	pattern, err := nameGroups.compile(spec.Name, "(?i)", spec.Pattern)
	return namePattern{pattern}, err
}

func (p namePattern) holds(h *hello) bool {
	matched := p.MatchString(h.ServerName)
	if matched && h.captures() {
		p.capture(h.conn, h.ServerName)
	}
	return matched
}

type noneOf []*TLS

func loadNoneOf(ctx caddy.Context, config json.RawMessage) (condition, error) {
	var sets noneOf
	if json.Unmarshal(config, &sets) != nil || len(sets) == 0 ||
		slices.ContainsFunc(sets, func(set *TLS) bool { return set == nil || len(set.ConditionsRaw) == 0 }) {
		return nil, errors.New("needs conditions to negate; write for example not sni example.com")
	}
	for _, set := range sets {
		if err := set.load(ctx); err != nil {
			return nil, err
		}
	}
	return sets, nil
}

func (sets noneOf) holds(h *hello) bool {
	h.negated++
	defer func() { h.negated-- }()
	return !slices.ContainsFunc(sets, func(set *TLS) bool { return set.holds(h) })
}

type moduleCondition struct {
	matcher caddytls.ConnectionMatcher
	needsIP bool // without which it would write to the log, on the loop
}

func (c moduleCondition) holds(h *hello) bool {
	info := h.whole()
	return info != nil && (!c.needsIP || info.Conn.RemoteAddr().Network() == "tcp") && c.matcher.Match(info)
}
