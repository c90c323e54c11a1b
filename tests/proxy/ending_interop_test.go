//go:build interop

package proxy_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// Where TLS passes through, PostgreSQL often exits with close_notify unread, and that is a true reset.
func TestAPsqlSessionWhoseTLSEndsHereIsLoggedAsDone(t *testing.T) {
	t.Parallel()
	const sessions = 20
	cert := harness.NewCA(t).Issue()
	upstream := startPostgres(t, cert, "host")
	server := harness.Serve(t, fmt.Sprintf("log\npostgres_tls\ntls %s %s\nproxy %s", cert.CertFile, cert.KeyFile, upstream))
	for range sessions {
		outputOf(t, harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--command", "select 1",
			"host=127.0.0.1 user=test dbname=postgres sslmode=require gssencmode=disable port="+harness.Port(server.Addr)))
	}
	harness.Eventually(t, "every session to be logged", func() bool { return len(server.Logs("ioloop.log.access")) == sessions })
	for _, entry := range server.Logs("ioloop.log.access") {
		if entry.Text("cause") != "done" {
			t.Errorf("%s (%s)", entry.Text("cause"), entry.Text("error"))
		}
	}
}
