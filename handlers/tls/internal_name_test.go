package tls

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
)

// twelveHourCA dates its certificates by a clock that the test sets.
type twelveHourCA struct{ now time.Time }

func (*twelveHourCA) IssuerKey() string { return "test" }

func (ca *twelveHourCA) Issue(_ context.Context, request *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{DNSNames: request.DNSNames, IPAddresses: request.IPAddresses, NotBefore: ca.now, NotAfter: ca.now.Add(12 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, leaf, leaf, request.PublicKey, key)
	return &certmagic.IssuedCertificate{Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}, err
}

func TestPrivateCertificateIsKeptUntilAThirdOfItsLifetimeIsLeft(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, name := range []string{"db.example.com", "192.0.2.1"} {
		ca := new(twelveHourCA)
		n := &internalName{name: name, issuer: ca}
		for _, step := range []struct{ at, wantIssuedAt time.Duration }{{0, 0}, {7 * time.Hour, 0}, {9 * time.Hour, 9 * time.Hour}} {
			ca.now = start.Add(step.at)
			certificate, err := n.privateCertificate(t.Context(), ca.now)
			if err != nil {
				t.Fatal(err)
			}
			if got := certificate.Leaf.NotBefore.Sub(start); got != step.wantIssuedAt || certificate.Leaf.VerifyHostname(name) != nil {
				t.Errorf("%s after %v: got a certificate for %v%v from %v", name, step.at, certificate.Leaf.DNSNames, certificate.Leaf.IPAddresses, got)
			}
		}
	}
}
