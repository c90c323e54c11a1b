package tls

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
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
	automated map[string]*internalName // nil for a name of another issuer
	issuedBy  time.Time

	defaultName  string // for a client that sends none
	fallbackName string // for a client whose own has no certificate
}

type missingCertificateError struct{ error }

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
	}

	var err error
	if h.CertificateFile != "" || h.KeyFile != "" {
		c.file, err = dial.LoadKeyPair(h.CertificateFile, h.KeyFile)
		if err != nil {
			return err
		}
	}
	if c.onlyFile() {
		return nil
	}
	shared, err := automationOf(ctx)
	if err != nil {
		return err
	}
	if len(c.names) == 0 {
		c.defaultName, c.fallbackName = cmp.Or(shared.defaultSNI, shared.soleSite), shared.fallbackSNI
		return nil
	}
	c.issuedBy = time.Now().Add(issuingTime)
	c.automated, err = shared.automate(ctx, c.names, h.Internal)
	if err != nil {
		return err
	}
	if c.file == nil {
		c.defaultName = cmp.Or(soleName(c.names), c.ifAutomated(shared.defaultSNI))
		c.fallbackName = c.ifAutomated(shared.fallbackSNI)
	}
	return nil
}

// find reports whether the handler automates a client's name. If Caddy's own CA serves it, it returns the closest match too.
func (c *certificates) find(name string) (internal *internalName, automated bool) {
	if name == "" || len(c.automated) == 0 {
		return nil, false
	}
	for _, pattern := range patternsFor(servername.Clean(name)) {
		internal, automated = c.automated[pattern]
		if automated {
			break
		}
	}
	return internal, automated
}

func (c *certificates) ifAutomated(name string) string {
	if _, automated := c.find(name); !automated {
		return ""
	}
	return name
}

func (c *certificates) onlyFile() bool { return c.file != nil && len(c.names) == 0 }

func parseName(text string) (string, error) {
	name, err := layer4.ExpandGlobals(text)
	if err == nil {
		name, err = servername.Parse(strings.TrimSpace(name))
	}
	if err == nil && !certmagic.SubjectQualifiesForCert(name) {
		err = fmt.Errorf("no certificate can be had for %q; write a name such as db.example.com", text)
	}
	return name, err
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

type getCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// before puts the handler's own certificates before Caddy's. Its cache is the
// process's, so a file that was put there would serve the sites too.
func (c *certificates) before(fromCaddy getCertificate, p *policy) getCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		attemptOf(hello).useClientAddrs(hello)
		internal, automated := c.find(hello.ServerName)
		if c.file != nil && !automated {
			return c.file, nil
		}
		if hello.ServerName == "" {
			internal = c.forNoName(hello, p)
		}
		if internal != nil && internal.private {
			return internal.privateCertificate(hello.Context(), time.Now())
		}
		certificate, err := c.awaitIssue(fromCaddy, hello, internal, p)
		if err == nil || hello.Context().Err() != nil {
			return certificate, err
		}
		if fallback, _ := c.find(p.FallbackSNI); fallback != nil && fallback.private {
			return fallback.privateCertificate(hello.Context(), time.Now())
		}
		return nil, &missingCertificateError{err}
	}
}

// awaitIssue asks Caddy again while an internal name's certificate may be on its way. Until then Caddy has none, or another name's.
func (c *certificates) awaitIssue(fromCaddy getCertificate, hello *tls.ClientHelloInfo, internal *internalName, p *policy) (*tls.Certificate, error) {
	for {
		certificate, err := fromCaddy(hello)
		if internal == nil || time.Now().After(c.issuedBy) {
			return certificate, err
		}
		if err == nil && (p.CertSelection != nil || serves(certificate, cmp.Or(hello.ServerName, internal.name))) {
			return certificate, nil
		}
		select {
		case <-time.After(issuingPoll):
		case <-hello.Context().Done():
			return certificate, err
		}
	}
}

func serves(certificate *tls.Certificate, name string) bool {
	return certificate.Leaf == nil || certificate.Leaf.VerifyHostname(name) == nil
}

// forNoName chooses as Caddy does: by the address that the client connected to, and then by the default name.
func (c *certificates) forNoName(hello *tls.ClientHelloInfo, p *policy) *internalName {
	local, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
	internal, automated := c.find(local)
	if !automated {
		internal, _ = c.find(p.DefaultSNI)
	}
	return internal
}
