package tls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddytls"
)

func TestAClientWaitsForItsOwnCertificateThoughCaddyHasAnotherNamesFirst(t *testing.T) {
	forName := func(name string) *tls.Certificate {
		return &tls.Certificate{Leaf: &x509.Certificate{DNSNames: []string{name}}}
	}
	answers := []*tls.Certificate{forName("fallback.test"), forName("db.test")}
	fromCaddy := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		next := answers[0]
		answers = answers[1:]
		return next, nil
	}
	c := &certificates{automated: map[string]*internalName{"db.test": {name: "db.test"}}, issuedBy: time.Now().Add(time.Hour)}
	hello := withContext(context.WithValue(t.Context(), attemptKey{}, new(attempt)), &tls.ClientHelloInfo{ServerName: "db.test"})

	got, err := c.before(fromCaddy, &policy{ConnectionPolicy: new(caddytls.ConnectionPolicy)})(hello)
	if err != nil {
		t.Fatal(err)
	}
	if name := got.Leaf.DNSNames[0]; name != "db.test" {
		t.Errorf("got the certificate of %s", name)
	}
}
