//go:build interop

package proxy_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAPsqlSessionOverTLSIsLoggedAsDone(t *testing.T) {
	t.Parallel()
	const sessions = 20
	cert := harness.NewCA(t).Issue()
	upstream := startPostgres(t, cert, "host")
	for name, content := range map[string]string{
		"passed through": "proxy " + upstream,
		"terminated":     fmt.Sprintf("postgres_tls\ntls %s %s\nproxy %s", cert.CertFile, cert.KeyFile, upstream),
	} {
		server := harness.Serve(t, "log\n"+content)
		for range sessions {
			outputOf(t, harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--command", "select 1",
				"host=127.0.0.1 user=test dbname=postgres sslmode=require gssencmode=disable port="+harness.Port(server.Addr)))
		}
		harness.Eventually(t, "every session to be logged", func() bool { return len(server.Logs("ioloop.log.access")) == sessions })
		for _, entry := range server.Logs("ioloop.log.access") {
			if entry.Text("cause") != "done" {
				t.Errorf("%s: %s (%s)", name, entry.Text("cause"), entry.Text("error"))
			}
		}
	}
}
