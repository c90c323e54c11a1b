//go:build linux

package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// letteredHosts listen on one port of 127.0.0.2, 127.0.0.3 and so on, and greet with "a", "b" and so on.
func letteredHosts(t *testing.T, n int) (upstreams []*harness.Upstream, port string) {
	port = fmt.Sprint(harness.FreePort(t))
	for i := range n {
		upstreams = append(upstreams, harness.ListenOn(t, fmt.Sprintf("127.0.0.%d:%s", i+2, port), nil, harness.Greet(string(rune('a'+i)))))
	}
	return upstreams, port
}

// withSystemDNS runs a test in a network of its own, whose resolv.conf has the given name servers and one that the test controls.
func withSystemDNS(t *testing.T, before string, body func(*harness.DNS)) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		harness.WithResolvConf(t, before+"nameserver 127.0.0.1\n")
		body(harness.ServeDNS(t, "127.0.0.1:53", "db.test. A 127.0.0.2"))
	})
}

// letterOf connects a client that leaves again, and returns its greeting, or "" if it got none.
func letterOf(address string) string {
	conn, err := harness.Connect(address, nil)
	if err != nil {
		return ""
	}
	defer conn.Close()
	letter, _ := io.ReadAll(io.LimitReader(conn, 1))
	return string(letter)
}

func awaitLetter(t *testing.T, address, want string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("a client to get %q", want), func() bool { return letterOf(address) == want })
}

func TestAFailingResolverCostsANameNoClient(t *testing.T) {
	withSystemDNS(t, "", func(dns *harness.DNS) {
		_, port := letteredHosts(t, 1)
		web := harness.ListenOn(t, "127.0.0.2:80", nil, func(conn net.Conn) {
			conn.Read(make([]byte, 1024))
			io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
		})
		server := harness.Serve(t, "lookup http://db.test/\nproxy db.test:"+port+" {\nhealth_interval 50ms\nclose_if_unhealthy\n}")
		open := server.Dial()
		open.Expect("a")

		dns.Fail(harness.ServerFailure, "A", "AAAA")
		harness.Eventually(t, "the failure to be noticed", func() bool {
			harness.Must(t, server.Visit("", "a"))
			return len(server.Logs("db.test does not resolve")) > 0
		})
		dns.Fail(harness.Silence, "A", "AAAA")
		asked := dns.Asked("A")
		harness.Eventually(t, "questions to go unanswered", func() bool {
			harness.Must(t, server.Visit("", "a"))
			return dns.Asked("A") > asked
		})
		requests := web.Accepted()
		expectLetters(t, server, "aaa")
		harness.Must(t, harness.Exchange(open, "still open", "still open"))
		if web.Accepted() != requests+3 {
			t.Error("the lookups were not made")
		}
	})
}

func TestADeadFirstNameServerFailsNoClient(t *testing.T) {
	withSystemDNS(t, "nameserver 127.0.0.9\n", func(*harness.DNS) {
		dead := harness.ServeDNS(t, "127.0.0.9:53")
		dead.Fail(harness.Silence, "A", "AAAA")
		_, port := letteredHosts(t, 1)
		expectLetters(t, harness.Serve(t, "proxy db.test:"+port), "a")
		expectLetters(t, harness.Serve(t, "proxy db.test:"+port+" {\nresolvers 127.0.0.9 127.0.0.1\n}"), "a")
	})
}

func TestDroppedQuestionsOfOneIPVersionFailNoClient(t *testing.T) {
	withSystemDNS(t, "", func(dns *harness.DNS) {
		dns.Fail(harness.Silence, "AAAA")
		_, port := letteredHosts(t, 1)
		expectLetters(t, harness.Serve(t, "proxy tcp4/db.test:"+port), "a")
		if n := dns.Asked("AAAA"); n > 0 {
			t.Errorf("tcp4 asked for IPv6 addresses %d times", n)
		}
		expectLetters(t, harness.Serve(t, "proxy db.test:"+port), "a")
	})
}

func TestANameIsUpWhileAnyOfItsAddressesPassesAndOnlyThoseGetClients(t *testing.T) {
	withSystemDNS(t, "", func(dns *harness.DNS) {
		dns.Set("db.test. A 127.0.0.2", "db.test. A 127.0.0.3", "db.test. A 127.0.0.4")
		harness.ListenOn(t, "127.0.0.2:5432", nil, nil) // hangs
		harness.ListenOn(t, "127.0.0.3:5432", nil, harness.Greet("x"))
		working := harness.ListenOn(t, "127.0.0.4:5432", nil, harness.Greet("c"))
		server := harness.Serve(t, "proxy db.test:5432 {\nhealth_expect c\nhealth_interval 20ms\nhealth_timeout 1s\nlb_try_duration 1m\nclose_if_unhealthy\n}")
		expectLetters(t, server, "ccc")

		working.Close()
		server.WaitLog("upstream db.test:5432 is down")
		harness.ListenOn(t, working.Addr, nil, harness.Greet("c"))
		expectLetters(t, server, "c")
	})
}

func TestTheAddressThatLastWorkedIsTriedFirst(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2", "db.test. A 127.0.0.3")
	ca, port := harness.NewCA(t), fmt.Sprint(harness.FreePort(t))
	broken := harness.ListenOn(t, "127.0.0.2:"+port, nil, func(net.Conn) {})
	harness.ListenOn(t, "127.0.0.3:"+port, ca.Server("db.test"), harness.Greet("b"))
	server := harness.Serve(t, proxyWith(upstreamWith("db.test:"+port, "tls_trust_pool file "+ca.File), "resolvers "+dns.Addr))
	expectLetters(t, server, "bbbb")
	if n := broken.Accepted(); n != 1 || len(server.Logs("is failing")) > 0 {
		t.Errorf("the broken address got %d connections, or the name was blamed", n)
	}
}

func TestResolversServeAHostThatAPlaceholderGives(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0", "b.db.test. A 127.0.0.3")
	_, port := letteredHosts(t, 2)
	expectLetters(t, harness.Serve(t, "vars tenant b\nproxy {l4.vars.tenant}.db.test:"+port+" {\nresolvers "+dns.Addr+"\n}"), "b")
}

func TestDynamicMembersComeAndGoAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2")
	u, port := letteredHosts(t, 3)
	server := harness.Serve(t, proxyWith("lb_policy round_robin", "dynamic a db.test "+port+" {\nrefresh 10ms\nversions ipv4\nresolvers "+dns.Addr+"\n}"))
	old := server.Dial()
	old.Expect("a")

	dns.Set("db.test. A 127.0.0.3", "db.test. A 127.0.0.4")
	server.WaitMetric(2, "upstreams_available", `route="default"`)
	expectShare(t, lettersOf(server, 10), "b", 5, 5)
	server.Operate("drain", u[1].Addr)
	expectLetters(t, server, "ccc")
	harness.Must(t, harness.Exchange(old, "still open", "still open"))
	old.Close()
	harness.Eventually(t, "the member to be forgotten", func() bool {
		return !strings.Contains(server.Get("/metrics")+server.Get("/ioloop/status"), u[0].Addr)
	})

	dns.Set()
	server.WaitLog("has no available upstream")
	expectNoUpstream(t, server, "no such host")
	dns.Set("db.test. A 127.0.0.2")
	awaitLetter(t, server.Addr, "a")
	if dns.Asked("AAAA") > 0 {
		t.Error("versions ipv4 asked for IPv6 addresses")
	}
}

func TestDynamicMembersOutlastAFailingResolverAndReloads(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2")
	u, port := letteredHosts(t, 1)
	content := proxyWith("dynamic a db.test "+port+" {\nrefresh 10ms\n}", "resolvers "+dns.Addr, "health_interval 1h")
	server := harness.Serve(t, content)
	expectLetters(t, server, "a")

	dns.Fail(harness.ServerFailure, "A") // while there is still an answer, and an empty one, for IPv6
	server.WaitLog("db.test does not resolve", dns.Addr)
	server.Reload(server.Config(content))
	expectLetters(t, server, "aa")
	if n := u[0].Accepted(); n != 4 {
		t.Errorf("the upstream got %d connections, want one check and three clients", n)
	}
}

func TestClientsWaitForASourcesFirstAnswer(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.2")
	dns.Fail(harness.Silence, "A")
	u, port := letteredHosts(t, 2)
	server := harness.Serve(t, proxyWith("dynamic a db.test "+port+" {\nversions ipv4\n}", "resolvers "+dns.Addr, upstreamWith(u[1].Addr, "backup"), "health_timeout 1m"))
	client := server.Dial()
	server.WaitMetric(1, "upstream_waiting")
	dns.Fail(harness.NoFault, "A")
	client.Expect("a")
}

func TestSRVRecordsOfWeights0And1LeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const host, srv = "host.test. A 127.0.0.1", "_db._tcp.test. SRV 10 "
	dns := harness.ServeDNS(t, "127.0.0.1:0", host, srv+"0 1 host.test.", srv+"1 1 host.test.")
	server := harness.Serve(t, proxyWith("resolvers "+dns.Addr, "dynamic srv _db._tcp.test {\nrefresh 20ms\n}"))
	server.WaitMetric(1, "upstream_healthy", "host.test:1")
	dns.Set(host, srv+"1 2 host.test.")
	server.WaitMetric(1, "upstream_healthy", "host.test:2")
	server.WaitMetric(0, "upstream_healthy", "host.test:1")
}

func TestSRVWeightsCountAndHigherPrioritiesAreBackups(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 3)
	records := []string{"host.test. A 127.0.0.1"}
	for i, priorityAndWeight := range []string{"10 3", "10 1", "20 0"} {
		records = append(records, fmt.Sprintf("_db._tcp.test. SRV %s %s host.test.", priorityAndWeight, harness.Port(u[i].Addr)))
	}
	dns := harness.ServeDNS(t, "127.0.0.1:0", records...)
	server := harness.Serve(t, proxyWith("lb_policy weighted_round_robin", "resolvers "+dns.Addr, "dynamic srv {\nservice db\nproto tcp\nname test\n}"))
	letters := lettersOf(server, 12)
	expectShare(t, letters, "a", 9, 9)
	expectShare(t, letters, "b", 3, 3)

	server.Operate("drain", "host.test:"+harness.Port(u[0].Addr))
	u[1].Close()
	expectLetters(t, server, "cc")
}

func TestDynamicMembersAreVerifiedAsTheirNameAndTakeCaddysJSON(t *testing.T) {
	t.Parallel()
	dns, ca := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.1"), harness.NewCA(t)
	upstream, address := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("db.test"), harness.Echo), harness.FreeAddr(t)
	caddy := harness.Start(t, fmt.Sprintf(`{"apps": {"ioloop": {"servers": {"a": {"listen": [%q], "routes": [{"handle": [{"handler": "proxy",
		"dynamic_upstreams": {"source": "a", "name": "db.test", "port": %q, "resolver": {"addresses": [%q]}, "versions": {"ipv4": true},
		"tls": {"ca": {"provider": "file", "pem_files": [%q]}}}}]}]}}}}}`, address, harness.Port(upstream.Addr), dns.Addr, ca.File))
	harness.Must(t, harness.Visit(address, nil, "hello", "hello"))
	if status, _ := caddy.Admin(http.MethodPost, "/ioloop/upstreams/drain", fmt.Sprintf(`{"address": %q}`, upstream.Addr)); status != http.StatusOK {
		t.Errorf("draining the member gave %d", status)
	}
}

func TestAThousandNamesAreLookedUpWithFewDescriptors(t *testing.T) {
	t.Parallel()
	dns := harness.ServeDNS(t, "127.0.0.1:0")
	lines := []string{"resolvers " + dns.Addr}
	for i := range 1000 {
		lines = append(lines, fmt.Sprintf("upstream tcp4/host%d.test.:1", i))
	}
	server := harness.Serve(t, "echo")
	dns.Fail(harness.Silence, "A")
	before := server.Descriptors()
	server.Reload(server.Config(proxyWith(lines...)))
	harness.Eventually(t, "lookups to be under way", func() bool { return dns.Asked("A") >= 64 })
	if taken := server.Descriptors() - before; taken > 500 {
		t.Errorf("the lookups have %d descriptors", taken)
	}
}
