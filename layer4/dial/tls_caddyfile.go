package dial

import (
	"maps"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const trustPools = "tls.ca_pool.source"

// TLSOptions returns a handler's own options together with the following, any of which sets *into.
//
//	tls
//	tls_server_name <name>
//	tls_trust_pool <module> ...
//	tls_insecure_skip_verify
//	tls_client_auth <name> | <cert_file> <key_file>
//	tls_curves <curve>...
//	tls_timeout <duration>
func TLSOptions(into **TLS, own directive.Options) directive.Options {
	c := new(TLS)
	all := directive.Options{
		"tls":                      directive.Flag(new(bool)),
		"tls_server_name":          directive.String(&c.ServerName),
		"tls_trust_pool":           directive.Once(c.readTrustPool),
		"tls_insecure_skip_verify": directive.Flag(&c.InsecureSkipVerify),
		"tls_client_auth":          directive.Once(c.readClientAuth),
		"tls_curves":               directive.List(&c.Curves),
		"tls_timeout":              directive.Duration(&c.HandshakeTimeout),
		"tls_renegotiation":        readRenegotiation,
		"tls_except_ports": func(l directive.Line) error {
			return l.Errorf("ioloop does not have this option of caddy-l4; give those ports an upstream without TLS, or %s", directive.AdviceForCaddyL4)
		},
	}.Before(func() { *into = c })
	maps.Copy(all, own)
	return all
}

func (c *TLS) readTrustPool(l directive.Line) error {
	if len(l.Args) == 0 {
		return l.Errorf("needs a source; write for example tls_trust_pool file ca.pem")
	}
	source := l.Args[0]
	if _, err := caddy.GetModule(trustPools + "." + source); err != nil {
		var known []string
		for _, module := range caddy.GetModules(trustPools) {
			known = append(known, module.ID.Name())
		}
		return l.Errorf("%q is not a source of certificates; %s", source, directive.Suggest(source, known))
	}
	d := l.Rest().Dispenser()
	d.Next()
	pool, err := caddyfile.UnmarshalModule(d, trustPools+"."+source)
	if err != nil {
		return l.Errorf("%w", err)
	}
	c.CARaw = caddyconfig.JSONModuleObject(pool, "provider", source, nil)
	return nil
}

func (c *TLS) readClientAuth(l directive.Line) error {
	switch len(l.Args) {
	case 1:
		c.ClientCertificateAutomate = l.Args[0]
	case 2:
		c.ClientCertificateFile, c.ClientCertificateKeyFile = l.Args[0], l.Args[1]
	default:
		return l.Errorf("takes a name or two files; write for example tls_client_auth client.pem client.key")
	}
	return l.NoBlock()
}

// readRenegotiation accepts only what is so anyway. A second handshake would block the loop.
func readRenegotiation(l directive.Line) error {
	level, err := l.Arg("never")
	if err == nil && level != "never" {
		return l.Errorf("ioloop never renegotiates; remove this option, or %s", directive.AdviceForCaddyL4)
	}
	return err
}
