//go:build linux

package proxy_test

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestBothIPVersionsComeFromOneNameOfTheSearchList(t *testing.T) {
	withSystemDNS(t, "search svc.cluster.local\noptions ndots:5\n", func(names *harness.DNS) {
		names.Set("db.test.svc.cluster.local. A 127.0.0.2", "db.test. AAAA ::1")
		harness.ListenOn(t, "127.0.0.2:5432", nil, harness.Greet("a"))
		harness.ListenOn(t, "[::1]:5432", nil, harness.Greet("x"))
		expectLetters(t, harness.Serve(t, "proxy db.test:5432"), "aaa")
		expectLetters(t, harness.Serve(t, proxyWith("dynamic a db.test 5432", "lb_policy round_robin")), "aaa")
	})
}

// slowly has a name server answer after half a second.
func slowly(t *testing.T, address string, server *harness.DNS) {
	conn, err := net.ListenPacket("udp", address)
	harness.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		time.AfterFunc(500*time.Millisecond, func() { server.ServeDNS(w, query) })
	}))
}

func TestASlowFirstNameServerIsBelievedBeforeAQuickSecond(t *testing.T) {
	withSystemDNS(t, "nameserver 127.0.0.9\n", func(public *harness.DNS) {
		public.Set()
		slowly(t, "127.0.0.9:53", harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2"))
		_, port := letteredHosts(t, 1)
		expectLetters(t, harness.Serve(t, proxyWith("dynamic a db.test "+port)), "a")
		expectLetters(t, harness.Serve(t, proxyWith("dynamic a db.test "+port, "resolvers 127.0.0.9 127.0.0.1")), "a")
	})
}

func TestAnSRVTargetMayBeAnIPAddress(t *testing.T) {
	t.Parallel()
	_, port := letteredHosts(t, 1)
	names := harness.ServeDNS(t, "127.0.0.1:0", fmt.Sprintf("_db._tcp.test. SRV 0 1 %s 127.0.0.2.", port))
	server := harness.Serve(t, proxyWith("dynamic srv _db._tcp.test", "resolvers "+names.Addr))
	expectLetters(t, server, "a")
	server.WaitMetric(1, "upstream_healthy", `"127.0.0.2:`+port)
}

func TestHoldGathersPartialAnswersAndOutlastsAReload(t *testing.T) {
	t.Parallel()
	names := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2")
	_, port := letteredHosts(t, 2)
	content := proxyWith("dynamic a db.test "+port+" {\nrefresh 10ms\nhold 1h\n}", "resolvers "+names.Addr, "lb_policy round_robin")
	server := harness.Serve(t, content)
	expectLetters(t, server, "a")

	names.Set("db.test. A 127.0.0.3")
	server.WaitMetric(2, "upstreams_available")
	server.Reload(server.Config(content))
	expectShare(t, lettersOf(server, 10), "a", 5, 5)
}

func TestAnUpgradeWhileTheResolverIsDownFailsNoClient(t *testing.T) {
	withSystemDNS(t, "", func(names *harness.DNS) {
		names.Set("db.test. A 127.0.0.2", "used.test. A 127.0.0.2", "_db._tcp.test. SRV 0 1 5432 db.test.")
		harness.ListenOn(t, "127.0.0.2:5432", nil, harness.Greet("a"))
		var servers string
		proxies := []string{
			"proxy db.test:5432", proxyWith("dynamic a db.test 5432"), proxyWith("dynamic srv _db._tcp.test"),
			"vars host used\nproxy {l4.vars.host}.test:5432",
		}
		for i, proxy := range proxies {
			servers += fmt.Sprintf("127.0.0.1:%d {\n%s\n}\n", 9000+i, proxy)
		}
		caddy := harness.StartUpgradable(t, harness.Appf("%s", servers), nil)
		visitAll := func() {
			for i, proxy := range proxies {
				if got := letterOf(fmt.Sprint("127.0.0.1:", 9000+i)); got != "a" {
					t.Errorf("with %s, a client got %q", proxy, got)
				}
			}
		}
		visitAll()
		names.Fail(harness.ServerFailure, "A", "AAAA", "SRV")
		caddy.Upgrade(nil)
		caddy.WaitLog("does not resolve")
		visitAll()
	})
}

func TestSavedJSONOfASourceWithEmptyFieldsLoads(t *testing.T) {
	t.Parallel()
	harness.Must(t, harness.Validate(t, `{"apps": {"ioloop": {"servers": {"a": {"listen": [":9000"], "routes": [{"handle": [{"handler": "proxy",
		"dynamic_upstreams": [{"source": "a", "name": "db", "port": "1", "service": "", "proto": null}, {"source": "srv", "name": "db", "port": ""}],
		"health_checks": {"active": {"status": 0, "uri": "", "steps": []}}}]}]}}}}}`))
}
