package limits_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func expectOverLimit(t *testing.T, server *harness.Server, header string) {
	t.Helper()
	before := server.Metric("closes_total", `cause="over_limit"`)
	if server.Visit(header+"hi", "hi") == nil {
		t.Fatal("a connection past the limit was served")
	}
	server.WaitMetric(before+1, "closes_total", `cause="over_limit"`)
}

func TestMaxConnectionsHoldsAcrossLoopsAndReloads(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "echo")
		first := server.DialEcho("")
		server.Reload(harness.WithGlobalOptions("ioloop {\nloops 3\n}", server.Config("max_connections 3\necho")))
		server.DialEcho("")
		server.DialEcho("")
		expectOverLimit(t, server, "")
		server.WaitLog(`"level":"warn"`, "max_connections")

		server.Reload(server.Config("max_connections 3\necho"))
		expectOverLimit(t, server, "")
		first.Reset()
		server.WaitMetric(2, "connections_open")
		server.DialEcho("")
		expectOverLimit(t, server, "")
	})
}

func TestLimitsAdmitExactlyTheirNumberFromACrowd(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"max_connections 25", "max_connections_per_ip 25"} {
		server := harness.Serve(t, "echo")
		server.Reload(harness.WithGlobalOptions("ioloop {\nloops 4\n}", server.Config(limit+"\necho")))
		const crowd = 200
		for range crowd {
			if conn, err := server.Connect(); err == nil { // the reset may overtake the connect
				harness.Wrap(t, conn)
			}
		}
		server.WaitMetric(crowd-25, "closes_total", `cause="over_limit"`)
		server.WaitMetric(25, "connections_open")
		if warnings := len(server.Logs("has reached")); warnings > crowd/4 {
			t.Errorf("%s flooded the log with %d warnings", limit, warnings)
		}
	}
}

func TestLimitPerIPCountsConnectionsFromBeforeItWasSet(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	first, second := server.DialEcho(""), server.DialEcho("")
	server.Reload(server.Config("max_connections_per_ip 2\necho"))
	expectOverLimit(t, server, "")

	server.Reload(server.Config("echo"))
	first.Reset()
	server.WaitMetric(1, "connections_open")
	server.Reload(server.Config("max_connections_per_ip 2\necho"))
	server.DialEcho("")
	expectOverLimit(t, server, "")
	harness.Must(t, harness.Exchange(second, "still here", "still here"))
}

func TestLimitPerIPAppliesToTheClientThatAProxyHeaderNames(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.Unix, harness.Wrapper} {
		server := transport.Serve(t, "max_connections_per_ip 1\nsubroute {\nproxy_protocol\n}\necho")
		first := server.DialEcho(harness.ProxyHeaderFrom("192.0.2.1"))
		server.DialEcho(harness.ProxyHeaderFrom("192.0.2.2"))
		expectOverLimit(t, server, harness.ProxyHeaderFrom("192.0.2.1"))

		server.DialEcho(harness.ProxyHeaderFrom("2001:db8:0:1::1"))
		server.DialEcho(harness.ProxyHeaderFrom("2001:db8:0:2::1"))
		expectOverLimit(t, server, harness.ProxyHeaderFrom("2001:db8:0:1:ffff::2"))

		first.Reset()
		server.WaitMetric(3, "connections_open")
		server.DialEcho(harness.ProxyHeaderFrom("192.0.2.1"))
	}
}

func TestLimitPerIPAppliesToAClientThatSendsNoHeader(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connections_per_ip 1\n@header proxy_protocol\nroute @header {\nproxy_protocol\n}\necho")
	server.DialEcho("")
	expectOverLimit(t, server, "")
	server.DialEcho(harness.ProxyHeaderFrom("192.0.2.1"))
}

func TestLimitPerIPDoesNotCountALoadBalancerWhoseHeaderComesInsideTLS(t *testing.T) {
	t.Parallel()
	server := harness.TLS.Serve(t, "max_connections_per_ip 1\nproxy_protocol\necho")
	first, second := server.Dial(), server.Dial()
	harness.Must(t, harness.Exchange(first, harness.ProxyHeaderFrom("192.0.2.1")+"hi", "hi"))
	harness.Must(t, harness.Exchange(second, harness.ProxyHeaderFrom("192.0.2.2")+"hi", "hi"))
	expectOverLimit(t, server, harness.ProxyHeaderFrom("192.0.2.1"))
}
