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
	shared, err := automationOf(ctx)
	if err != nil {
		return err
	}
	if len(c.names) == 0 {
		c.defaultName, c.fallbackName = cmp.Or(shared.defaultSNI, shared.soleSite), shared.fallbackSNI
		return nil
	}
	if c.file == nil {
		c.defaultName = cmp.Or(soleName(c.names), c.ifAutomated(shared.defaultSNI))
		c.fallbackName = c.ifAutomated(shared.fallbackSNI)
	}
	c.issuedBy = time.Now().Add(issuingTime)
	c.internal, err = shared.automate(ctx, c.names, h.Internal)
	return err
}

func (c *certificates) ifAutomated(name string) string {
	if !c.automated.Has(servername.Clean(name)) {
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
func (c *certificates) before(fromCaddy getCertificate) getCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		attemptOf(hello).useClientAddrs(hello)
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
				return nil, &missingCertificateError{err}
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
	return c.internal.Has(local) || c.internal.Has(c.defaultName)
}
