package tls

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4/matchers"
)

// acmeProtocol is what a CA asks for, alone, to check a TLS-ALPN challenge (RFC 8737).
const acmeProtocol = "acme-tls/1"

var errRefused = errors.New("no connection_policy admits the client")

// A policy is one of Caddy's, with our matching and our choice of ALPN protocol.
type policy struct {
	*caddytls.ConnectionPolicy
	match   matchers.TLS
	configs sync.Map // by the protocol that they agree to, which only a config can name
}

func (h *Handler) provisionPolicies(ctx caddy.Context) error {
	// No catch-all is added beside the config's own: it would be a way round their client_auth.
	if len(h.ConnectionPolicies) == 0 {
		h.ConnectionPolicies = caddytls.ConnectionPolicies{{}}
	}
	for i, spec := range h.ConnectionPolicies {
		p, err := h.newPolicy(ctx, spec)
		if err != nil {
			return fmt.Errorf("connection_policy %d: %w", i+1, err)
		}
		h.policies = append(h.policies, p)
	}
	if err := h.ConnectionPolicies.Provision(ctx); err != nil {
		return err
	}
	if err := h.checkPolicies(); err != nil {
		return err
	}

	h.config = h.ConnectionPolicies.TLSConfig(ctx) // for its ECH keys
	h.config.GetConfigForClient = h.configFor
	h.challenge = &tls.Config{
		NextProtos:             []string{acmeProtocol},
		GetCertificate:         h.policies[0].TLSConfig.GetCertificate,
		SessionTicketsDisabled: true,
	}
	for _, p := range h.policies {
		p.TLSConfig.GetCertificate = h.certificates.before(sharedOf(ctx).detach(p.TLSConfig.GetCertificate), p)
	}
	return nil
}

func (h *Handler) newPolicy(ctx caddy.Context, spec *caddytls.ConnectionPolicy) (*policy, error) {
	switch {
	case spec == nil:
		return nil, errors.New("it is null; remove it")
	case h.certificates.onlyFile() && (spec.CertSelection != nil || spec.FallbackSNI != ""):
		return nil, errors.New("the certificate file serves every name, so cert_selection and fallback_sni have nothing to choose; remove them")
	}
	p := &policy{ConnectionPolicy: spec, match: matchers.TLS{ConditionsRaw: spec.MatchersRaw}}
	if err := p.match.Provision(ctx); err != nil {
		return nil, fmt.Errorf("match: %w", err)
	}
	spec.MatchersRaw = nil
	if names, ok := p.match.ConditionsRaw["sni"]; ok { // Caddy publishes these for ECH
		spec.MatchersRaw = caddy.ModuleMap{"sni": names}
	}
	if spec.ALPN == nil {
		spec.ALPN = []string{} // or Caddy would demand HTTP's
	}
	spec.DefaultSNI = cmp.Or(cleanSNI(spec.DefaultSNI), h.certificates.defaultName)
	spec.FallbackSNI = cmp.Or(cleanSNI(spec.FallbackSNI), h.certificates.fallbackName)
	return p, nil
}

// cleanSNI does to a policy's name what Caddy leaves undone.
func cleanSNI(text string) string {
	if name, err := parseName(text); err == nil {
		return name
	}
	return text
}

func (h *Handler) checkPolicies() error {
	for i, p := range h.policies[:len(h.policies)-1] {
		if len(p.match.ConditionsRaw) == 0 {
			return fmt.Errorf("connection_policy %d cannot be reached, because connection_policy %d matches every client; put it first or remove it", i+2, i+1)
		}
	}
	// All policies lead to the same next handler, so one that any client can pick must be as strict as the others.
	open := slices.IndexFunc(h.policies, func(p *policy) bool {
		_, unchosen := conditionKinds(p.match.ConditionsRaw)
		return !p.Drop && !p.demandsCertificate() && !unchosen
	})
	for i, p := range h.policies {
		if chosen, _ := conditionKinds(p.match.ConditionsRaw); open >= 0 && p.demandsCertificate() && (chosen || open < i) {
			return fmt.Errorf("any client could skip the client_auth of connection_policy %d, by asking for a name, protocol or version that connection_policy %d admits; "+
				"give that one client_auth too, or put each in a route of its own", i+1, open+1)
		}
	}
	return nil
}

func (p *policy) demandsCertificate() bool {
	mode := p.TLSConfig.ClientAuth
	return !p.Drop && (mode == tls.RequireAnyClientCert || mode == tls.RequireAndVerifyClientCert)
}

// conditionKinds reports whether any condition is on what a client chooses, and whether any is on something else.
func conditionKinds(conditions caddy.ModuleMap) (chosen, unchosen bool) {
	for name, config := range conditions {
		switch name {
		case "sni", "sni_regexp", "alpn", "version":
			chosen = true
		case "not":
			var sets []caddy.ModuleMap
			_ = json.Unmarshal(config, &sets) // the matcher has read it already
			for _, set := range sets {
				innerChosen, innerUnchosen := conditionKinds(set)
				chosen, unchosen = chosen || innerChosen, unchosen || innerUnchosen
			}
		default:
			unchosen = true
		}
	}
	return chosen, unchosen
}

// configFor runs on the handshake's goroutine.
func (h *Handler) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	a := attemptOf(hello)
	a.useClientAddrs(hello)
	a.serverName.Store(new(hello.ServerName[:min(len(hello.ServerName), servername.MaxLength)]))
	switch {
	case len(hello.ServerName) > servername.MaxLength:
		return nil, fmt.Errorf("the server name is over %d bytes", servername.MaxLength)
	case len(hello.SupportedProtos) == 1 && hello.SupportedProtos[0] == acmeProtocol:
		return h.challenge, nil
	}
	p := h.policyFor(hello)
	if p == nil || p.Drop {
		return nil, fmt.Errorf("%w, which asked for %q", errRefused, hello.ServerName)
	}
	return p.agreeing(p.protocolFor(hello)), nil
}

func (h *Handler) policyFor(hello *tls.ClientHelloInfo) *policy {
	for _, p := range h.policies {
		if p.match.MatchHandshake(hello) {
			return p
		}
	}
	if hello.ServerName != "" {
		return nil
	}
	// A client without a name is taken to have asked for the default one.
	for _, p := range h.policies {
		if p.DefaultSNI != "" {
			named := *hello
			named.ServerName = p.DefaultSNI
			if p.match.MatchHandshake(&named) {
				return h.policyFor(&named)
			}
		}
	}
	return nil
}

// protocolFor prefers what the route matched, since that is what its upstream will speak.
func (p *policy) protocolFor(hello *tls.ClientHelloInfo) string {
	offered := func(protocol string) bool {
		return protocol != acmeProtocol && slices.Contains(hello.SupportedProtos, protocol)
	}
	if protocol := attemptOf(hello).routeProtocol; offered(protocol) {
		return protocol
	}
	if i := slices.IndexFunc(p.ALPN, offered); i >= 0 {
		return p.ALPN[i]
	}
	return ""
}

// agreeing returns the policy's config for one protocol, or for none. Connections share it.
func (p *policy) agreeing(protocol string) *tls.Config {
	if config, ok := p.configs.Load(protocol); ok {
		return config.(*tls.Config)
	}
	config := weakClone(p.TLSConfig)
	config.NextProtos = nil
	if protocol != "" {
		config.NextProtos = []string{protocol}
	}
	p.configs.Store(protocol, config)
	return config
}
