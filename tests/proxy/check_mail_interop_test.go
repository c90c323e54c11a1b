//go:build linux && interop

package proxy_test

import (
	"path/filepath"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestPostfixDovecotAndOpenLDAPPassTheirChecks(t *testing.T) {
	t.Parallel()
	harness.InOwnNetworkAsRoot(t, func() {
		dir, ca := setUpSite(t, "10.0.0.25"), harness.NewCA(t)
		startMailServers(t, dir, ca.Issue("10.0.0.25"))
		config := writeIn(t, dir, "slapd.conf", slapdSettings)
		startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/slapd", "slapd"), "-d", "stats", "-f", config, "-h", "ldap://10.0.0.25"), "slapd starting")

		expectVerdicts(t, []verdictCase{
			{"10.0.0.25:10025", "health_protocol smtp\nproxy_protocol v2", ""},
			{"10.0.0.25:10143", "health_protocol imap\nproxy_protocol v2", ""},
			{"10.0.0.25:10110", "health_protocol pop3\nproxy_protocol v2", ""},
			{"10.0.0.25:389", "health_protocol ldap", ""},
			{"10.0.0.25:10026", "health_protocol imap", "220 "},
		})
		awaitInFile(t, filepath.Join(dir, "postfix.log"), "quit=1 commands=1")

		encrypted := upstreamWith("10.0.0.25:10587", "starttls smtp", "tls_trust_pool file "+ca.File)
		harness.Serve(t, proxyWith(encrypted, "health_protocol smtp", "proxy_protocol v2")).WaitMetric(1, "upstream_healthy")
		awaitInFile(t, filepath.Join(dir, "postfix.log"), "starttls=1 quit=1")
	})
}
