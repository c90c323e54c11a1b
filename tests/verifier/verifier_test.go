//go:build linux

// Package verifier_test runs Caddy in the test's own process, which has a third party's module.
package verifier_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/caddyserver/caddy/v2/modules/caddytls/standardstek"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	_ "github.com/caddy-ioloop/ioloop"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func init() { caddy.RegisterModule(revocations{}) }

// revocations refuses a certificate whose common name is a file in Dir, as a plugin for CRLs would by its serial number.
type revocations struct {
	Dir string `json:"dir"`
}

func (revocations) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "tls.client_auth.verifier.revocations", New: func() caddy.Module { return new(revocations) }}
}

func (r revocations) VerifyClientCertificate(_ [][]byte, chains [][]*x509.Certificate) error {
	if _, err := os.Stat(filepath.Join(r.Dir, chains[0][0].Subject.CommonName)); err == nil {
		return errors.New("revoked")
	}
	return nil
}

// Caddy resumes no session under client_auth, so the client also tries one that another server has given it.
func TestAThirdPartysVerifierRefusesARevokedClientWhateverSessionItOffers(t *testing.T) {
	ca, revoked, guarded, open := harness.NewCA(t), t.TempDir(), harness.FreeAddr(t), harness.FreeAddr(t)
	cert := ca.Issue()
	server := func(address, policy string) string {
		return fmt.Sprintf(`{"listen": [%q], "routes": [{"handle": [
			{"handler": "tls", "certificate_file": %q, "key_file": %q, "connection_policies": [{%s}]}, {"handler": "echo"}]}]}`,
			address, cert.CertFile, cert.KeyFile, policy)
	}
	auth := fmt.Sprintf(`"client_authentication": {"ca": {"provider": "file", "pem_files": [%q]}, "verifiers": [{"verifier": "revocations", "dir": %q}]}`, ca.File, revoked)
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	harness.Must(t, caddy.Load(fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"storage": {"module": "file_system", "root": %q},
		"apps": {"tls": {"disable_storage_clean": true, "session_tickets": {}}, "ioloop": {"servers": {"guarded": %s, "open": %s}}}}`,
		t.TempDir(), server(guarded, auth), server(open, "")), true))
	defer caddy.Stop()

	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		name := tls.VersionName(version)
		config := ca.Client("localhost", ca.Issue(name))
		config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		visit := func(address string) (resumed bool) {
			client := harness.DialTLS(t, address, config)
			defer client.Close()
			harness.Must(t, harness.Exchange(client, "hello", "hello"))
			return client.TLS().DidResume
		}
		expectRefusal := func(session string) {
			if harness.Visit(guarded, config, "hello", "hello") == nil {
				t.Errorf("%s: a revoked client got in with %s", name, session)
			}
		}

		visit(guarded)
		harness.Must(t, os.WriteFile(filepath.Join(revoked, name), nil, 0o600))
		expectRefusal("what it kept from its last visit")
		visit(open)
		if !visit(open) {
			t.Fatalf("%s: the client has no session to offer", name)
		}
		expectRefusal("another server's session")
	}
}
