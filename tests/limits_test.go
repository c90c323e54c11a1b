package tests

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// echoClient connects to an echo server, and expects to be served.
func echoClient(t *testing.T, server *harness.Server, header string) *harness.Conn {
	t.Helper()
	client := server.Dial()
	harness.Must(t, harness.Exchange(client, header+"hi", "hi"))
	return client
}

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
		first := echoClient(t, server, "")
		server.Reload(withGlobalOptions("ioloop {\nloops 3\n}", server.Config("max_connections 3\necho")))
		echoClient(t, server, "")
		echoClient(t, server, "")
		expectOverLimit(t, server, "")
		server.WaitLog(`"level":"warn"`, "max_connections")

		server.Reload(server.Config("max_connections 3\necho"))
		expectOverLimit(t, server, "")
		first.Reset()
		server.WaitMetric(2, "connections_open")
		echoClient(t, server, "")
		expectOverLimit(t, server, "")
	})
}

func TestLimitsAdmitExactlyTheirNumberFromACrowd(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"max_connections 25", "max_connections_per_ip 25"} {
		server := harness.Serve(t, "echo")
		server.Reload(withGlobalOptions("ioloop {\nloops 4\n}", server.Config(limit+"\necho")))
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
	first, second := echoClient(t, server, ""), echoClient(t, server, "")
	server.Reload(server.Config("max_connections_per_ip 2\necho"))
	expectOverLimit(t, server, "")

	server.Reload(server.Config("echo"))
	first.Reset()
	server.WaitMetric(1, "connections_open")
	server.Reload(server.Config("max_connections_per_ip 2\necho"))
	echoClient(t, server, "")
	expectOverLimit(t, server, "")
	harness.Must(t, harness.Exchange(second, "still here", "still here"))
}

func TestLimitPerIPAppliesToTheClientThatAProxyHeaderNames(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.Unix, harness.Wrapper} {
		server := transport.Serve(t, "max_connections_per_ip 1\nsubroute {\nproxy_protocol\n}\necho")
		first := echoClient(t, server, headerFrom("192.0.2.1"))
		echoClient(t, server, headerFrom("192.0.2.2"))
		expectOverLimit(t, server, headerFrom("192.0.2.1"))

		echoClient(t, server, headerFrom("2001:db8:0:1::1"))
		echoClient(t, server, headerFrom("2001:db8:0:2::1"))
		expectOverLimit(t, server, headerFrom("2001:db8:0:1:ffff::2"))

		first.Reset()
		server.WaitMetric(3, "connections_open")
		echoClient(t, server, headerFrom("192.0.2.1"))
	}
}

func TestLimitPerIPAppliesToAClientThatSendsNoHeader(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connections_per_ip 1\n@header proxy_protocol\nroute @header {\nproxy_protocol\n}\necho")
	echoClient(t, server, "")
	expectOverLimit(t, server, "")
	echoClient(t, server, headerFrom("192.0.2.1"))
}

func TestLimitPerIPDoesNotCountALoadBalancerWhoseHeaderComesInsideTLS(t *testing.T) {
	t.Parallel()
	server := harness.TLS.Serve(t, "max_connections_per_ip 1\nproxy_protocol\necho")
	first, second := server.Dial(), server.Dial()
	harness.Must(t, harness.Exchange(first, headerFrom("192.0.2.1")+"hi", "hi"))
	harness.Must(t, harness.Exchange(second, headerFrom("192.0.2.2")+"hi", "hi"))
	expectOverLimit(t, server, headerFrom("192.0.2.1"))
}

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
