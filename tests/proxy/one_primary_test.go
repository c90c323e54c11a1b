//go:build linux

package proxy_test

import (
	"bufio"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A database greets clients with a letter, and tells its role on another port, as Redis does.
type database struct {
	addr, config string
	role         atomic.Value // "" to keep a check waiting
	checks       *harness.Upstream
}

func startDatabase(t *testing.T, letter, role string) *database {
	return startDatabaseOn(t, harness.FreeAddr(t), harness.FreeAddr(t), letter, role)
}

func startDatabaseOn(t *testing.T, address, checkAddress, letter, role string) *database {
	d := &database{addr: harness.ListenOn(t, address, nil, harness.Greet(letter)).Addr}
	d.role.Store(role)
	d.checks = harness.ListenOn(t, checkAddress, nil, func(conn net.Conn) {
		io.WriteString(conn, "+PONG\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "ROLE" {
				harness.Eventually(t, "a role", func() bool { return d.role.Load() != "" })
				io.WriteString(conn, "*1\r\n$6\r\n"+d.role.Load().(string)+"\r\n")
			}
		}
	})
	d.config = upstreamWith(d.addr, "health_port "+harness.Port(checkAddress))
	return d
}

// awaitChecks waits for n more checks to begin. Those of one address do not overlap, so all but the last have been judged.
func (d *database) awaitChecks(t *testing.T, n int) {
	before := d.checks.Accepted()
	harness.Eventually(t, "more checks", func() bool { return d.checks.Accepted() >= before+n })
}

func writersTo(a, b *database) string {
	return proxyWith(a.config, b.config, "lb_policy round_robin", "health_interval 10ms", "health_timeout 1m", "health_protocol redis {\nrole primary\n}")
}

func TestOfSeveralPrimariesOnlyTheOneInUseGetsClientsThroughReloadsAndUpgrades(t *testing.T) {
	t.Parallel()
	a, b, address := startDatabase(t, "a", "slave"), startDatabase(t, "b", "master"), harness.FreeAddr(t)
	config := harness.Appf("%s {\n%s\n}", address, writersTo(a, b))
	caddy := harness.StartUpgradable(t, config, nil)
	expectOnly := func(want string) {
		t.Helper()
		for range 4 {
			if got := letterOf(address); got != want {
				t.Fatalf("a client got %q, want %q", got, want)
			}
		}
	}
	expectOnly("b")

	a.role.Store("master")
	caddy.WaitLog("several primaries", "only "+b.addr)
	expectOnly("b")
	if status := caddy.Operate("status"); !strings.Contains(status, "was not in use") {
		t.Errorf("status does not say why:\n%s", status)
	}
	caddy.Reload(strings.Replace(config, "10ms", "11ms", 1))
	expectOnly("b")
	caddy.Upgrade(nil)
	expectOnly("b")

	writer := harness.Dial(t, address)
	writer.Expect("b")
	b.role.Store("slave")
	writer.ExpectReset()
	awaitLetter(t, address, "a")
	expectOnly("a")
}

func TestOfSeveralPrimariesAtTheStartNoneGetsClientsUntilOneIsDrained(t *testing.T) {
	t.Parallel()
	a, b := startDatabase(t, "a", "master"), startDatabase(t, "b", "")
	server := harness.Serve(t, writersTo(a, b))
	early := server.Dial()
	server.WaitMetric(1, "upstream_waiting")
	b.role.Store("master")
	server.WaitLog("several primaries", "none gets clients")
	if got := early.ExpectReset() + letterOf(server.Addr); got != "" {
		t.Errorf("a client got %q", got)
	}

	server.Operate("drain", a.addr)
	awaitLetter(t, server.Addr, "b")
	server.Operate("ready", a.addr)
	server.WaitLog("several primaries", "only "+b.addr)
	expectLetters(t, server, "bbbb")
}
