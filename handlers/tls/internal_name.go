package tls

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"
)

// An internalName is a name or wildcard whose certificate comes from Caddy's own CA.
type internalName struct {
	name   string
	issuer certmagic.Issuer
	policy *caddytls.AutomationPolicy // if a handler added it

	// private is set if the name overlaps another issuer's, whose clients could get this certificate from Caddy's
	// cache. It then stays here. It is not in Caddy's storage either, whose locks go by name and not by issuer.
	private bool

	mu          sync.Mutex
	certificate *tls.Certificate
	renewAt     time.Time
}

// privateCertificate issues the certificate when it is first needed, and again after two thirds of its lifetime.
func (n *internalName) privateCertificate(ctx context.Context, now time.Time) (*tls.Certificate, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if now.Before(n.renewAt) {
		return n.certificate, nil
	}
	certificate, err := n.issue(ctx)
	if err != nil {
		return nil, &missingCertificateError{fmt.Errorf("issuing for %s: %w", n.name, err)}
	}
	lifetime := certificate.Leaf.NotAfter.Sub(certificate.Leaf.NotBefore)
	n.certificate, n.renewAt = certificate, certificate.Leaf.NotAfter.Add(-lifetime/3)
	return certificate, nil
}

func (n *internalName) issue(ctx context.Context) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request := &x509.CertificateRequest{DNSNames: []string{n.name}}
	if ip := net.ParseIP(n.name); ip != nil {
		request = &x509.CertificateRequest{IPAddresses: []net.IP{ip}}
	}
	signed, err := x509.CreateCertificateRequest(rand.Reader, request, key)
	if err != nil {
		return nil, err
	}
	request, err = x509.ParseCertificateRequest(signed)
	if err != nil {
		return nil, err
	}
	issued, err := n.issuer.Issue(ctx, request)
	if err != nil {
		return nil, err
	}
	keyPEM, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(issued.Certificate, keyPEM)
	return &certificate, err
}
