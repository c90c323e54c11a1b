// Package tls is the handler tls, which ends a client's TLS and passes the connection on.
package tls

import (
	"crypto/tls"
	"errors"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/matchers"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler ends a client's TLS and passes the connection on. With no options, it uses the certificates of Caddy's sites.
type Handler struct {
	// Automate holds names whose certificates Caddy is to obtain and renew.
	Automate []string `json:"automate,omitempty"`

	// Internal has Caddy's own CA issue those. They are then by default localhost, 127.0.0.1 and ::1.
	Internal bool `json:"internal,omitempty"`

	// CertificateFile and KeyFile are PEM files, read when the config loads. They serve every name that is not in Automate.
	CertificateFile string `json:"certificate_file,omitempty"`
	KeyFile         string `json:"key_file,omitempty"`

	// ConnectionPolicies are Caddy's. The first that matches is used, and a client that matches none is refused.
	ConnectionPolicies caddytls.ConnectionPolicies `json:"connection_policies,omitempty"`

	// HandshakeTimeout counts from when the handler gets the connection. Default: 10s.
	HandshakeTimeout caddy.Duration `json:"handshake_timeout,omitempty"`

	certificates certificates
	policies     []*policy
	challenge    *tls.Config
	config       *tls.Config
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.tls", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	if h.HandshakeTimeout < 0 {
		return errors.New("handshake_timeout is negative; write for example 10s")
	}
	layer4.Precede(ctx, markOfRoute(ctx))
	source.Provide(ctx)
	matchers.ServerNameSource.Provide(ctx)
	if err := h.provisionCertificates(ctx); err != nil {
		return err
	}
	return h.provisionPolicies(ctx)
}

type routeMark struct{ route string }

func markOfRoute(ctx caddy.Context) routeMark {
	_, route := layer4.PlaceOf(ctx)
	return routeMark{route}
}

// EarlierInRoute reports, in another handler's Provision, whether tls comes before that one in its own route.
func EarlierInRoute(ctx caddy.Context) bool { return layer4.Preceded(ctx, markOfRoute(ctx)) }

// UnmarshalCaddyfile reads:
//
//	tls [internal [<name>...] | <cert_file> <key_file>] {
//		automate <name>...
//		connection_policy {
//			...
//		}
//		handshake_timeout <duration>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	switch args := line.Args; {
	case len(args) == 0:
	case strings.EqualFold(args[0], "internal"):
		h.Internal, h.Automate = true, line.List()[1:]
	case len(args) == 2:
		h.CertificateFile, h.KeyFile = args[0], args[1]
	default:
		return line.Errorf("takes internal, or a certificate file and a key file; to have Caddy obtain a certificate, write automate <name> in its block")
	}
	return line.Options(directive.Options{
		"automate":          directive.List(&h.Automate),
		"connection_policy": h.parsePolicy,
		"handshake_timeout": directive.Duration(&h.HandshakeTimeout),
	})
}

// parsePolicy reads match as the tls matcher does, because Caddy has no alpn condition, and leaves the rest to Caddy.
func (h *Handler) parsePolicy(line directive.Line) error {
	var match matchers.TLS
	tokens := []caddyfile.Token{{Text: line.Name}, {Text: "{"}}
	keep := func(option directive.Line) error {
		for d := option.Dispenser(); d.Next(); {
			tokens = append(tokens, d.Token())
		}
		return nil
	}
	// keepList takes commas as spaces, and has clean correct or refuse each value.
	keepList := func(clean func(string) (string, error)) directive.Option {
		return func(option directive.Line) error {
			d := option.Dispenser()
			d.Next()
			token := d.Token()
			tokens = append(tokens, token)
			for _, text := range option.List() {
				var err error
				token.Text, err = clean(text)
				if err != nil {
					return option.Errorf("%w", err)
				}
				tokens = append(tokens, token)
			}
			return option.NoBlock()
		}
	}
	inCase := func(change func(string) string) directive.Option {
		return keepList(func(text string) (string, error) { return change(text), nil })
	}
	options := directive.Options{
		"alpn":                 keepList(directive.ALPN),
		"ciphers":              inCase(strings.ToUpper),
		"curves":               inCase(strings.ToLower),
		"protocols":            inCase(strings.ToLower),
		"default_sni":          keepList(checkName),
		"fallback_sni":         keepList(checkName),
		"cert_selection":       keep,
		"client_auth":          keep,
		"drop":                 keep,
		"insecure_secrets_log": keep,
		"match":                directive.Once(func(option directive.Line) error { return match.UnmarshalCaddyfile(option.Dispenser()) }),
	}
	if err := line.OnlyOptions(options); err != nil {
		return err
	}
	parsed := &caddytls.ConnectionPolicy{MatchersRaw: match.ConditionsRaw}
	h.ConnectionPolicies = append(h.ConnectionPolicies, parsed)
	return parsed.UnmarshalCaddyfile(caddyfile.NewDispenser(append(tokens, caddyfile.Token{Text: "}", Line: 1})))
}

// checkName leaves a name with a placeholder for when the config loads.
func checkName(text string) (string, error) {
	if strings.Contains(text, "{") {
		return text, nil
	}
	return parseName(text)
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
