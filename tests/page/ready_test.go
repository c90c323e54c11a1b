//go:build linux

package page_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestReadyAndCheckFailOnlyWhileAPoolHasNoAvailableUpstream(t *testing.T) {
	t.Parallel()
	address, a, b := harness.FreeAddr(t), harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	caddy := harness.Start(t, harness.Appf("pool db %s %s {\nhealth_interval 100ms\n}\npool other %s\n%s {\nproxy pool db\n}",
		a.Addr, b.Addr, harness.FreeAddr(t), harness.FreeAddr(t))+
		site(address, "ioloop_ready /db other db\nioloop_ready /other other\nioloop_ready /loops\nioloop_status"))
	caddy.WaitMetric(2, "upstreams_available", `pool="db"`)

	a.Close()
	caddy.WaitMetric(1, "upstreams_available", `pool="db"`)
	expectAnswer(t, address+"/db", http.StatusOK, "ready\n", "X-Forwarded-For", "192.0.2.1")
	harness.ExpectLines(t, caddy.Operate("status", "--check"), `1 problem$`, `^Pool db: 1 of 2 upstreams down: `+a.Addr+` \(connection refused\)$`)

	caddy.Operate("drain", b.Addr)
	if status, body := send(t, http.DefaultTransport, http.MethodOptions, "http://"+address+"/db"); status != http.StatusServiceUnavailable ||
		body != "not ready\nPool db: no upstream is available\n" {
		t.Errorf("got %d %q", status, body)
	}
	expectAnswer(t, address+"/other", http.StatusOK, "ready\n")
	expectAnswer(t, address+"/loops", http.StatusOK, "ready\n")
	expectAnswer(t, address, http.StatusOK, "no upstream is available")
	for _, flag := range []string{"--all", "--json"} {
		output, err := caddy.Command("ioloop", "status", "--check", flag).CombinedOutput()
		if err == nil || err.Error() != "exit status 1" || !strings.Contains(string(output), "Pool db: no upstream is available") {
			t.Errorf("with %s, got %v:\n%s", flag, err, output)
		}
	}
	caddy.Operate("status")

	caddy.Operate("ready", b.Addr)
	expectAnswer(t, address+"/db", http.StatusOK, "ready\n")
	caddy.Operate("status", "--check")
}

func TestReadyRefusesAPoolThatIsNotDeclared(t *testing.T) {
	t.Parallel()
	ready := site(harness.FreeAddr(t), "ioloop_ready postgre")
	harness.ExpectError(t, harness.Validate(t, harness.Appf("pool postgres 127.0.0.1:1")+ready), `no pool "postgre"`, "did you mean postgres")
	harness.ExpectError(t, harness.Validate(t, ready), `no pool "postgre"`, "declare it")
}
