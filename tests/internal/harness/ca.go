//go:build linux

package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CA is a certificate authority that only its test trusts.
type CA struct {
	// File is the path of the root certificate.
	File string
	// Pool holds the root certificate.
	Pool *x509.CertPool

	t    testing.TB
	root tls.Certificate
}

// Cert is a certificate with its key, in memory and in PEM files.
type Cert struct {
	tls.Certificate
	CertFile, KeyFile string
}

// NewCA makes a certificate authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{t: t, Pool: x509.NewCertPool()}
	root := ca.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "ioloop test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	ca.root, ca.File = root.Certificate, root.CertFile
	ca.Pool.AddCert(root.Leaf)
	return ca
}

// Issue makes a certificate that a server or a client can use. The first name is also its common name.
// With no names, it is for localhost, 127.0.0.1 and ::1.
func (ca *CA) Issue(names ...string) Cert {
	ca.t.Helper()
	if len(names) == 0 {
		names = []string{"localhost", "127.0.0.1", "::1"}
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: names[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return ca.sign(template)
}

// Client returns the config of a client that trusts this CA, asks for serverName and has the certificates given.
func (ca *CA) Client(serverName string, certs ...Cert) *tls.Config {
	config := &tls.Config{RootCAs: ca.Pool, ServerName: serverName}
	for _, cert := range certs {
		config.Certificates = append(config.Certificates, cert.Certificate)
	}
	return config
}

// Server returns the config of a server with a new certificate for the names, as [CA.Issue] takes them.
func (ca *CA) Server(names ...string) *tls.Config {
	ca.t.Helper()
	return &tls.Config{Certificates: []tls.Certificate{ca.Issue(names...).Certificate}, ClientCAs: ca.Pool}
}

func (ca *CA) sign(template *x509.Certificate) Cert {
	t := ca.t
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	issuer := ca.root
	if template.IsCA {
		issuer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)

	cert := Cert{
		CertFile: WriteFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		KeyFile:  WriteFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))),
	}
	cert.Certificate, err = tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	Must(t, err)
	return cert
}

// InternalClient returns the config of a client that trusts this process's internal CA and asks for serverName.
func (c *Caddy) InternalClient(serverName string) *tls.Config {
	c.t.Helper()
	root, err := os.ReadFile(filepath.Join(c.Home, ".local/share/caddy/pki/authorities/local/root.crt"))
	Must(c.t, err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(root)
	return &tls.Config{RootCAs: pool, ServerName: serverName}
}
