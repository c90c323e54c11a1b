package tls

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Caddy issues in the background, and says nothing when it is done. So for a
// while after the start, a handshake that lacks a certificate of Caddy's own CA looks again.
const (
	issuingTime = 30 * time.Second
	issuingPoll = 10 * time.Millisecond
)

var defaultInternalNames = []string{"localhost", "127.0.0.1", "::1"}

// certificates are what a handler has beside those in Caddy's cache.
type certificates struct {
	file      *tls.Certificate
	names     []string
	automated servername.Index
	internal  servername.Index
	issuedBy  time.Time
	soleName  string // for a client that sends none
}

type missingCertificateError struct {
	serverName string
	error
}

func (h *Handler) provisionCertificates(ctx caddy.Context) error {
	c := &h.certificates
	names := h.Automate
	if h.Internal && len(names) == 0 {
		names = defaultInternalNames
	}
	for _, text := range names {
		name, err := parseName(text)
		if err != nil {
			return err
		}
		c.names = append(c.names, name)
		c.automated.Add(name, 0)
	}

	var err error
	if h.CertificateFile != "" || h.KeyFile != "" {
		if c.file, err = upstream.LoadKeyPair(h.CertificateFile, h.KeyFile); err != nil {
			return err
		}
	}
	if c.onlyFile() {
		return nil
	}
	sites, err := siteNames(ctx)
	if err != nil {
		return err
	}
	if len(c.names) == 0 {
		c.soleName = soleName(sites)
		return nil
	}
	if c.file == nil {
		c.soleName = soleName(c.names)
	}
	return c.automate(ctx, h.Internal, sites)
}

func (c *certificates) onlyFile() bool { return c.file != nil && len(c.names) == 0 }

func parseName(text string) (string, error) {
	name, err := layer4.ExpandGlobals(text)
	if err == nil {
		name, err = servername.Parse(name)
	}
	if err == nil && !certmagic.SubjectQualifiesForCert(name) {
		err = fmt.Errorf("no certificate can be had for %q; write a name such as db.example.com", text)
	}
	return name, err
}

// siteNames returns the names that Caddy's sites serve over TLS.
func siteNames(ctx caddy.Context) (names []string, err error) {
	app, err := ctx.AppIfConfigured("http")
	if errors.Is(err, caddy.ErrNotConfigured) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, server := range app.(*caddyhttp.App).Servers {
		if len(server.TLSConnPolicies) == 0 {
			continue
		}
		for _, route := range server.Routes {
			for _, matcher := range slices.Concat(route.MatcherSets...) {
				if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
					names = append(names, *hosts...)
				}
			}
		}
	}
	return names, nil
}

// soleName returns the only name, if there is one. Addresses count only where there
// is nothing else, since a client that dials one gets its certificate anyway.
func soleName(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > 1 {
		names = slices.DeleteFunc(names, certmagic.SubjectIsIP)
	}
	if len(names) != 1 {
		return ""
	}
	return names[0]
}

// automate has Caddy manage the names, from when the config starts.
func (c *certificates) automate(ctx caddy.Context, internal bool, sites []string) error {
	module, err := ctx.App("tls")
	if err != nil {
		return err
	}
	tlsApp := module.(*caddytls.TLS)

	managed := map[string]struct{}{}
	var needPolicy []string
	for _, name := range c.names {
		managed[name] = struct{}{}
		existing := automationPolicyFor(tlsApp, name)
		named := existing != nil && len(existing.Subjects()) > 0
		switch {
		case issuesInternally(existing):
		case !internal && (named || certmagic.SubjectQualifiesForPublicCert(name)):
			continue
		case named && slices.Contains(existing.Subjects(), name),
			slices.ContainsFunc(sites, func(site string) bool { return certmagic.MatchWildcard(site, name) }):
			return fmt.Errorf("Caddy gets a certificate for %s from another issuer, and its sites would get the internal one too; write tls without internal, or use another name", name) //nolint:staticcheck // Caddy is a name
		default:
			needPolicy = append(needPolicy, name)
		}
		c.internal.Add(name, 0)
	}
	if len(needPolicy) > 0 {
		err := tlsApp.AddAutomationPolicy(&caddytls.AutomationPolicy{
			SubjectsRaw: needPolicy,
			IssuersRaw:  []json.RawMessage{json.RawMessage(`{"module":"internal"}`)},
		})
		if err != nil {
			return err
		}
	}

	app, err := layer4.AppOf(ctx)
	if err != nil {
		return err
	}
	c.issuedBy = time.Now().Add(issuingTime)
	app.OnStart(func() error { return tlsApp.Manage(managed) })
	return nil
}

func automationPolicyFor(app *caddytls.TLS, name string) *caddytls.AutomationPolicy {
	covers := func(subject string) bool { return certmagic.MatchWildcard(name, subject) }
	for _, p := range app.Automation.Policies {
		if len(p.Subjects()) == 0 || slices.ContainsFunc(p.Subjects(), covers) {
			return p
		}
	}
	return nil
}

func issuesInternally(p *caddytls.AutomationPolicy) bool {
	if p == nil || len(p.Issuers) == 0 {
		return false
	}
	_, internal := p.Issuers[0].(*caddytls.InternalIssuer)
	return internal
}

type getCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// before puts the handler's own certificates before Caddy's. Its cache is the
// process's, so a file that was put there would serve the sites too.
func (c *certificates) before(fromCaddy getCertificate) getCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		useClientAddrs(hello)
		name := servername.Clean(hello.ServerName)
		if c.file != nil && !c.automated.Has(name) {
			return c.file, nil
		}
		for {
			certificate, err := fromCaddy(hello)
			if err == nil {
				return certificate, nil
			}
			if !c.beingIssued(name, hello) {
				return nil, &missingCertificateError{name, err}
			}
			select {
			case <-time.After(issuingPoll):
			case <-hello.Context().Done():
				return nil, err
			}
		}
	}
}

func (c *certificates) beingIssued(name string, hello *tls.ClientHelloInfo) bool {
	if time.Now().After(c.issuedBy) {
		return false
	}
	if name != "" {
		return c.internal.Has(name)
	}
	local, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
	return c.internal.Has(local) || c.internal.Has(c.soleName)
}
