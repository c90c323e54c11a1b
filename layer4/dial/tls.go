package dial

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// cachedSessions is how many server names a TLS can resume a session with.
const cachedSessions = 1024

// TLS says how to speak TLS to a server. The zero value trusts the system's authorities.
type TLS struct {
	// ServerName is the name to ask for and to verify. It may hold placeholders. Default: the host that is dialled.
	ServerName string `json:"server_name,omitempty"`

	// CARaw gives the authorities to trust in place of the system's.
	CARaw json.RawMessage `json:"ca,omitempty" caddy:"namespace=tls.ca_pool.source inline_key=provider"`

	// InsecureSkipVerify accepts any certificate, and so any impostor.
	InsecureSkipVerify bool `json:"insecure_skip_verify,omitempty"`

	// ClientCertificateFile is a PEM certificate to show to the server.
	ClientCertificateFile string `json:"client_certificate_file,omitempty"`

	// ClientCertificateKeyFile is that certificate's key.
	ClientCertificateKeyFile string `json:"client_certificate_key_file,omitempty"`

	// ClientCertificateAutomate is a name whose certificate Caddy obtains and renews, to show to the server.
	ClientCertificateAutomate string `json:"client_certificate_automate,omitempty"`

	// Curves are the key exchanges to offer. Default: those of crypto/tls.
	Curves []string `json:"curves,omitempty"`

	// HandshakeTimeout bounds the handshake. Its default is the handler's.
	HandshakeTimeout caddy.Duration `json:"handshake_timeout,omitempty"`

	name layer4.Template
	key  string // the options, in a form that can be compared
	base *tls.Config
}

// Provision checks the options and reads their files.
func (c *TLS) Provision(ctx caddy.Context) (err error) {
	c.key = keyOf(c) // before loading the trust pool, which clears CARaw
	c.base = &tls.Config{
		InsecureSkipVerify: c.InsecureSkipVerify, //nolint:gosec // the operator's choice
		ClientSessionCache: tls.NewLRUClientSessionCache(cachedSessions),
	}
	if c.HandshakeTimeout < 0 {
		return errors.New("tls_timeout is negative; write for example 5s")
	}
	c.name, err = layer4.CompileTemplate(c.ServerName)
	if err != nil {
		return fmt.Errorf("tls_server_name: %w", err)
	}
	c.name.Require(ctx)
	if name, fixed := c.name.Fixed(); fixed && c.ServerName != "" && !servername.IsHost(name) {
		return fmt.Errorf("tls_server_name: %q is not a host name; write for example db.example.com", name)
	}
	for _, name := range c.Curves {
		curve, known := caddytls.SupportedCurves[strings.ToLower(name)]
		if !known {
			return fmt.Errorf("tls_curves: %q is not a curve; %s", name, directive.Suggest(name, slices.Collect(maps.Keys(caddytls.SupportedCurves))))
		}
		c.base.CurvePreferences = append(c.base.CurvePreferences, curve)
	}
	if err := c.loadTrustPool(ctx); err != nil {
		return fmt.Errorf("tls_trust_pool: %w", err)
	}
	if err := c.loadClientCertificate(ctx); err != nil {
		return fmt.Errorf("tls_client_auth: %w", err)
	}
	return nil
}

func (c *TLS) loadTrustPool(ctx caddy.Context) error {
	if c.CARaw == nil {
		return nil
	}
	if c.InsecureSkipVerify {
		return errors.New("tls_insecure_skip_verify would leave it unused; keep one of the two")
	}
	module, err := ctx.LoadModule(c, "CARaw")
	if err != nil {
		return err
	}
	ca, ok := module.(caddytls.CA)
	if !ok {
		return fmt.Errorf("%T gives no certificates", module)
	}
	c.base.RootCAs = ca.CertPool()
	return nil
}

func (c *TLS) loadClientCertificate(ctx caddy.Context) error {
	hasFile := c.ClientCertificateFile != "" || c.ClientCertificateKeyFile != ""
	name, err := layer4.ExpandGlobals(c.ClientCertificateAutomate)
	switch {
	case err != nil, name == "" && !hasFile:
		return err
	case !hasFile:
		return c.automate(ctx, servername.Clean(name))
	case name != "":
		return errors.New("give either a name to automate, or a certificate file and its key file")
	}
	certificate, err := LoadKeyPair(c.ClientCertificateFile, c.ClientCertificateKeyFile)
	if err == nil {
		c.base.Certificates = []tls.Certificate{*certificate}
	}
	return err
}

// LoadKeyPair reads a certificate and its key from PEM files, whose names may hold global placeholders.
func LoadKeyPair(certificateFile, keyFile string) (*tls.Certificate, error) {
	certificateFile, certificateErr := layer4.ExpandGlobals(certificateFile)
	keyFile, keyErr := layer4.ExpandGlobals(keyFile)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return nil, err
	}
	if certificateFile == "" || keyFile == "" {
		return nil, errors.New("a certificate file and a key file go together; give both")
	}
	certificate, err := tls.LoadX509KeyPair(certificateFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("the certificate %s with the key %s cannot be loaded: %w", certificateFile, keyFile, err)
	}
	return &certificate, nil
}

// automate looks the certificate up at each handshake, so that a renewed one is used at once.
func (c *TLS) automate(ctx caddy.Context, name string) error {
	app, err := layer4.AppOf(ctx)
	if err != nil {
		return err
	}
	tlsApp, err := ctx.App("tls")
	if err != nil {
		return err
	}
	app.OnStart(func() error { return tlsApp.(*caddytls.TLS).Manage(map[string]struct{}{name: {}}) })
	c.base.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		for _, managed := range caddytls.AllMatchingCertificates(name) {
			if request.SupportsCertificate(&managed.Certificate) == nil {
				return &managed.Certificate, nil
			}
		}
		return nil, fmt.Errorf("there is not yet a client certificate for %s that the server accepts", name)
	}
	return nil
}

// FixedName returns the name to ask host for, unless that depends on the connection.
func (c *TLS) FixedName(host string) (name string, ok bool) {
	name, ok = c.name.Fixed()
	return cmp.Or(name, host), ok
}

// FixedClient returns a config that asks host for its name, or nil if the name depends on the connection.
func (c *TLS) FixedClient(host string) *tls.Config {
	if name, fixed := c.FixedName(host); fixed {
		return c.Client(name)
	}
	return nil
}

// nameFor returns the name to ask host for on behalf of a connection.
func (c *TLS) nameFor(conn *layer4.Client, host string) (string, error) {
	if name, fixed := c.FixedName(host); fixed {
		return name, nil
	}
	name, err := c.name.Expand(conn)
	if err != nil {
		return "", fmt.Errorf("tls_server_name: %w", err)
	}
	if !servername.IsHost(name) {
		return "", fmt.Errorf("tls_server_name: %q is not a host name", name)
	}
	return name, nil
}

// Key is the same for options that shake hands in the same way.
func (c *TLS) Key() string { return c.key }

// Client returns a new tls.Config that asks for the given name and offers the given
// ALPN protocols. All such configs resume one another's sessions.
func (c *TLS) Client(name string, protocols ...string) *tls.Config {
	config := c.base.Clone()
	config.ServerName, config.NextProtos = name, protocols
	return config
}

// agreedProtocol returns what the client agreed with us by ALPN, or "".
func agreedProtocol(c *layer4.Client) string {
	if state := c.TLS(); state != nil {
		return state.NegotiatedProtocol
	}
	return ""
}
