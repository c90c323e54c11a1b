package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

const serverName = "bench.test"

type keyPair struct{ cert, key []byte }

// Every subject and upstream of a workload presents the same one of these.
var (
	p256Certificate = sync.OnceValues(func() (keyPair, error) { return selfSigned(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) })
	rsaCertificate  = sync.OnceValues(func() (keyPair, error) { return selfSigned(rsa.GenerateKey(rand.Reader, 2048)) })
)

func selfSigned(key crypto.Signer, err error) (keyPair, error) {
	if err != nil {
		return keyPair{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: serverName},
		DNSNames:    []string{serverName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(0, 1, 0),
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return keyPair{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, errors.Join(certErr, keyErr)
}

func (r *rig) writeCertificate() error {
	certificate := p256Certificate
	if r.RSA {
		certificate = rsaCertificate
	}
	pair, err := certificate()
	return errors.Join(err, os.WriteFile(r.Cert, pair.cert, 0o600), os.WriteFile(r.Key, pair.key, 0o600))
}

func loadRoots(certFile string) (*x509.CertPool, error) {
	text, err := os.ReadFile(certFile)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return roots, err
}

// pinnedTLS gives every subject the same cryptography to do. Go has no setting for TLS 1.3's ciphers, so the subjects'
// configs choose one and this checks it.
func pinnedTLS() *tls.Config {
	return &tls.Config{
		MinVersion:       tls.VersionTLS13,
		CurvePreferences: []tls.CurveID{tls.X25519},
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
				return fmt.Errorf("agreed on %s, not AES-128-GCM", tls.CipherSuiteName(state.CipherSuite))
			}
			return nil
		},
	}
}

func clientTLSConfig(certFile string) (config *tls.Config, err error) {
	config = pinnedTLS()
	config.ServerName, config.ClientSessionCache = serverName, forgetfulCache{}
	config.RootCAs, err = loadRoots(certFile)
	return config, err
}

func serverTLSConfig(certFile, keyFile string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	config := pinnedTLS()
	config.Certificates = []tls.Certificate{pair}
	return config, err
}

// A forgetfulCache asks for session tickets, which OpenSSL sends in any case, and never resumes.
type forgetfulCache struct{}

func (forgetfulCache) Get(string) (*tls.ClientSessionState, bool) { return nil, false }
func (forgetfulCache) Put(string, *tls.ClientSessionState)        {}

// clientHello is a real first record that asks for serverName.
var clientHello = sync.OnceValue(func() []byte {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	config := pinnedTLS()
	config.ServerName = serverName
	go func() { _ = tls.Client(ours, config).Handshake() }()
	record := make([]byte, 16*kb)
	n, _ := theirs.Read(record)
	return record[:n]
})
