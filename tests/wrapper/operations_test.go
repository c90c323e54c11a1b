package wrapper_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestWrappersLimitsAndLogLeaveTheSitesClientsAlone(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, "log\nmax_connections 1\nmax_connections_per_ip 1\n"+echoForSSH, "respond ok")
	harness.Must(t, harness.Exchange(harness.Dial(t, site.addr), "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))
	site.expect("", "", "ok")
	harness.ExpectError(t, harness.Visit(site.addr, nil, "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))

	site.WaitLog(`"cause":"over_limit"`)
	if entries := site.Logs("ioloop.log.access"); len(entries) != 1 {
		t.Errorf("got the entries %v, want only that of the refused connection", entries)
	}
}

func TestSitesMetricsHandlerServesOursWithTheAdminEndpointOff(t *testing.T) {
	t.Parallel()
	site := &sharedSite{t: t, addr: harness.FreeAddr(t)}
	site.Caddy = harness.Start(t, harness.WithGlobalOptions("admin off", site.config(echoForSSH, "metrics")))
	page, err := site.post("", "")
	harness.Must(t, err)
	harness.ExpectLines(t, page, `^caddy_ioloop_connections_total\{server="`+site.addr+`"\} 1$`)
}
