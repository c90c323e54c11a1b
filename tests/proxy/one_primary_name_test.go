//go:build linux

package proxy_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A namedDatabases is several servers behind the one name db.test, with the letters a, b and so on.
type namedDatabases struct {
	servers []*database
	proxy   string
}

// startBehindOneName takes pairs of an IP address and a role.
func startBehindOneName(t *testing.T, servers ...[2]string) namedDatabases {
	port, checkPort := fmt.Sprint(harness.FreePort(t)), fmt.Sprint(harness.FreePort(t))
	var n namedDatabases
	var records []string
	for i, s := range servers {
		ip, kind := s[0], "A"
		if strings.Contains(ip, ":") {
			kind = "AAAA"
		}
		records = append(records, "db.test. "+kind+" "+ip)
		n.servers = append(n.servers, startDatabaseOn(t, net.JoinHostPort(ip, port), net.JoinHostPort(ip, checkPort), string(rune('a'+i)), s[1]))
	}
	dns := harness.ServeDNS(t, "127.0.0.1:0", records...)
	n.proxy = proxyWith(upstreamWith("db.test:"+port), "resolvers "+dns.Addr, "health_port "+checkPort,
		"health_interval 10ms", "health_timeout 1m", "health_protocol redis {\nrole primary\n}")
	return n
}

func TestOfSeveralPrimariesBehindOneNameOnlyTheOneInUseGetsClients(t *testing.T) {
	t.Parallel()
	n, address := startBehindOneName(t, [2]string{"127.0.0.2", "slave"}, [2]string{"127.0.0.3", "master"}), harness.FreeAddr(t)
	a, b := n.servers[0], n.servers[1]
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%s\n}", address, n.proxy), nil)
	expect := func(want string) {
		t.Helper()
		if got := letterOf(address); got != want {
			t.Fatalf("a client got %q, want %q", got, want)
		}
	}
	expect("b")

	a.role.Store("master")
	a.awaitChecks(t, 2)
	caddy.Upgrade(nil)
	expect("b")
	caddy.WaitLog("several primaries", "at 127.0.0.3, which was in use")

	writer := harness.Dial(t, address)
	writer.Expect("b")
	b.role.Store("slave")
	writer.ExpectReset()
	awaitLetter(t, address, "a")
}

func TestOfSeveralPrimariesBehindOneNameAtTheStartNoneGetsClients(t *testing.T) {
	t.Parallel()
	n := startBehindOneName(t, [2]string{"127.0.0.2", "master"}, [2]string{"127.0.0.3", ""})
	server := harness.Serve(t, n.proxy)
	n.servers[0].awaitChecks(t, 2)
	early := server.Dial()
	n.servers[1].role.Store("master")
	if got := early.ExpectReset() + letterOf(server.Addr); got != "" {
		t.Fatalf("a client got %q", got)
	}
	server.WaitLog("several primaries", "none gets clients")
	n.servers[0].role.Store("slave")
	awaitLetter(t, server.Addr, "b")
}

func TestAPrimaryWithAnAddressOfEachIPVersionIsNoRivalToItself(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		n := startBehindOneName(t, [2]string{"127.0.0.2", "master"}, [2]string{"::1", "master"})
		server := harness.Serve(t, n.proxy)
		expectLetters(t, server, "aaaa")
		if logs := server.Logs("several primaries"); len(logs) > 0 {
			t.Errorf("got %v", logs)
		}
	})
}
