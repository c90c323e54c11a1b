//go:build interop

package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startSCRAMPostgres returns the address of a server that takes ann's password, over TLS or not.
func startSCRAMPostgres(t *testing.T, cert harness.Cert) string {
	address := startPostgres(t, cert, "host all ann 127.0.0.1/32 scram-sha-256\nhost")
	outputOf(t, harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--command", "create user ann password 'secret'",
		"host=127.0.0.1 user=test dbname=postgres gssencmode=disable port="+harness.Port(address)))
	return address
}

func TestPsqlLogsInWithSCRAMToTheDatabaseThatItNames(t *testing.T) {
	t.Parallel()
	ca, front := harness.NewCA(t), harness.FreeAddr(t)
	ordersCert := ca.Issue("orders.example.com")
	orders, billing := startSCRAMPostgres(t, ordersCert), startSCRAMPostgres(t, ca.Issue("billing.example.com"))
	expect := func(name, binding, want string) {
		t.Helper()
		output, _ := harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--no-align", "--tuples-only",
			"--command", "select ssl, inet_server_port() from pg_stat_ssl where pid = pg_backend_pid()",
			fmt.Sprintf("host=%s.example.com hostaddr=127.0.0.1 port=%s user=ann password=secret dbname=postgres connect_timeout=60 "+
				"sslmode=verify-full sslrootcert=%s gssencmode=disable channel_binding=%s", name, harness.Port(front), ca.File, binding)).CombinedOutput()
		if !strings.Contains(string(output), want) {
			t.Errorf("%s: got %q, want %q", name, output, want)
		}
	}

	caddy := harness.Start(t, harness.Recipe(t, "PostgreSQL by name, with its own certificates", "caddyfile",
		"\t:5432 {", front+" {\nmatching_timeout 1m", "10.0.0.30:5432", orders, "10.0.0.31:5432", billing))
	expect("orders", "require", "t|"+harness.Port(orders))
	expect("billing", "require", "t|"+harness.Port(billing))

	endHere := func(cert harness.Cert, options ...string) {
		caddy.Reload(harness.Appf("%s {\npostgres_tls\n%s\n%s\n}", front, harness.TLSWithFiles(cert, ""), proxyWith(upstreamWith(orders, options...))))
	}
	again, another := []string{"postgres_tls", "tls_trust_pool file " + ca.File, "tls_server_name orders.example.com"}, ca.Issue("orders.example.com")
	endHere(another)
	expect("orders", "prefer", "f|"+harness.Port(orders))
	endHere(ordersCert, again...)
	expect("orders", "require", "t|"+harness.Port(orders))
	endHere(another, again...)
	expect("orders", "prefer", "SCRAM channel binding check failed")
}
