package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestHealthSendAndExpectWorkOnBytesHoweverTheyArrive(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	config := harness.Appf("%s {\n%s\n}", harness.FreeAddr(t), proxyWith(upstreamWith(upstream.Addr),
		`health_send "AUTH {env.SECRET}\r\n\x00\xff\\"`, `health_expect "^\xfeé\+PONG\r\n"`, "health_interval 5ms", "health_timeout 10m"))
	caddy := harness.Start(t, config, `SECRET=a\nb`)

	check := upstream.Accept()
	check.Expect("AUTH a\\nb\r\n\x00\xff\\")
	check.Send(strings.Repeat("x", 16<<10))
	caddy.WaitLog("is down", "does not match")
	upstream.Accept().Dribble("\xfeé+PONG\r\n")
	caddy.WaitLog("is up")
}

func TestHealthTimeoutEndsACheckThatGetsNoAnswer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"health_expect ok", "health_uri /"} {
		mute := harness.Listen(t, func(conn net.Conn) { io.Copy(io.Discard, conn) })
		server := harness.Serve(t, proxyWith(upstreamWith(mute.Addr), kind, "health_timeout 100ms", "health_interval 1h"))
		server.WaitLog("is down", "timeout")
		harness.Eventually(t, "the check's connection to end", func() bool { return mute.Open() == 0 })
	}
}

func TestHTTPCheckSendsItsRequestAndJudgesStatusAndBody(t *testing.T) {
	t.Parallel()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusBadRequest
		if r.Host == "app.test" && r.Header.Get("X-Token") == "secret" {
			fmt.Sscan(r.URL.Query().Get("status"), &status)
		}
		w.Header().Set("Location", "/?status=200")
		w.WriteHeader(status)
		io.WriteString(w, "role: primary"+strings.Repeat(" ", len(r.URL.Query()["large"])*(2<<20)))
	}))
	t.Cleanup(web.Close)
	address := web.Listener.Addr().String()

	for options, verdict := range map[string]string{
		"health_uri /?status=204":                              "1",
		"health_uri /?status=200&large\nhealth_expect primary": "1",
		"health_uri /?status=503":                              "0",
		"health_uri /?status=302":                              "0",
		"health_uri /?status=302\nhealth_status 3xx":           "1",
		"health_uri /?status=401\nhealth_status 401":           "1",
		"health_uri /?status=204\nhealth_status 200":           "0",
		"health_uri /?status=200\nhealth_expect primary":       "1",
		"health_uri /?status=200\nhealth_expect replica":       "0",
	} {
		t.Run(options, func(t *testing.T) {
			expectVerdict(t, address, "", options+"\nhealth_headers {\nHost app.test\nX-Token secret\n}", verdict)
		})
	}
}

// expectVerdict checks an upstream through a relay that counts, since a check that passes shows only by the next one.
func expectVerdict(t *testing.T, address, upstreamOptions, options, healthy string) {
	t.Helper()
	relay := harness.Listen(t, func(check net.Conn) {
		if conn, err := harness.Connect(address, nil); err == nil {
			defer conn.Close()
			go io.Copy(check, conn)
			io.Copy(conn, check)
		}
	})
	server := harness.Serve(t, proxyWith(upstreamWith(relay.Addr, upstreamOptions), options, "health_interval 20ms", "health_timeout 1m"))
	harness.Eventually(t, "a second check", func() bool { return relay.Accepted() >= 2 })
	expectUpstreamMetric(t, server.Caddy, "healthy", relay.Addr, healthy)
}

func TestChecksUseTheUpstreamsTLSAndPROXYSettings(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.Listen(t, afterPROXYHeader(ca.Server("db.test"), func(conn net.Conn, _ string) {
		conn.Read(make([]byte, 1024))
		io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
	}))
	trust := "tls_trust_pool file " + ca.File
	for _, version := range []string{"v1", "v2"} {
		expectVerdict(t, upstream.Addr, trust+"\ntls_server_name db.test", "health_send hi\nhealth_expect ok\nproxy_protocol "+version, "1")
		expectVerdict(t, upstream.Addr, trust+"\ntls_server_name db.test", "health_uri /\nproxy_protocol "+version, "1")
	}
	expectVerdict(t, upstream.Addr, trust+"\ntls_server_name other.test", "proxy_protocol v2", "0")
}

func TestChecksAnnounceTheirOwnAddressesInV1AndNoneInV2(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	checkWith := func(version string) string {
		return proxyWith(upstreamWith(upstream.Addr), "health_interval 1h", "proxy_protocol "+version)
	}
	server := harness.Serve(t, checkWith("v1"))
	check := upstream.Accept()
	check.Expect(fmt.Sprintf("PROXY TCP4 127.0.0.1 127.0.0.1 %s %s\r\n", harness.Port(check.RemoteAddr().String()), harness.Port(upstream.Addr)))

	server.Reload(server.Config(checkWith("v2")))
	upstream.Accept().Expect(firstbytes.ProxyV2)
}

func TestHealthExpectSeesTheFirst16KiB(t *testing.T) {
	t.Parallel()
	for size, healthy := range map[int]string{16 << 10: "1", 16<<10 + 1: "0", 1 << 20: "0"} {
		upstream := harness.Listen(t, harness.Greet(strings.Repeat(" ", size-2)+"ok"))
		expectVerdict(t, upstream.Addr, "", "health_expect ok", healthy)
	}
}

func TestChecksOfAHealthPortArePlain(t *testing.T) {
	t.Parallel()
	checks := harness.Listen(t, nil)
	harness.Serve(t, proxyWith(upstreamWith(harness.FreeAddr(t), "tls"), "proxy_protocol v2", "health_send PING", "health_port "+harness.Port(checks.Addr)))
	if got := checks.Accept().ReceiveAll(); got != "PING" {
		t.Errorf("the health port got %q", got)
	}
}

func TestChecksOfSilentUpstreamsLeaveDescriptorsForClientsAndAllGetTheirTurn(t *testing.T) {
	t.Parallel()
	const upstreams, limit = 150, 128
	silent, other, address := harness.Listen(t, nil), harness.Listen(t, harness.Greet("a")), harness.FreeAddr(t)
	server := harness.Serve(t, "proxy "+other.Addr)
	server.LimitDescriptors(limit)
	lines := []string{"health_port " + harness.Port(silent.Addr), "health_expect ok", "health_interval 1h", "health_timeout 1h"}
	for i := range upstreams {
		lines = append(lines, fmt.Sprint("upstream 127.0.0.1:", i+1)) // which no client comes to
	}
	server.Reload(harness.Appf("%s {\nproxy %s\n}\n%s {\n%s\n}", server.Addr, other.Addr, address, proxyWith(lines...)))
	harness.Eventually(t, "checks to begin", func() bool { return silent.Accepted() >= limit/4 })
	expectLetters(t, server, "aaa")
	if n := silent.Accepted(); n > limit/4 {
		t.Fatalf("%d checks ran at once", n)
	}

	for range upstreams {
		check := silent.Accept()
		check.Send("ok")
		check.Close()
	}
	server.WaitMetric(upstreams, "upstreams_available", address)
}

func TestACheckThatHadNoPortIsMadeAgainBeforeTheNextInterval(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	local := harness.FreeAddr(t)
	content := func(interval string) string {
		return proxyWith(upstreamWith(u[0].Addr, "local_addr "+local), "health_interval "+interval)
	}
	u[0].Close()
	server := harness.Serve(t, content("1h"))
	server.WaitLog("is down")

	occupant := harness.ListenOn(t, local, nil, nil)
	server.Reload(server.Config(content("2h"))) // which keeps the verdict, and checks at once
	server.WaitLog("could not be checked")
	harness.ListenOn(t, u[0].Addr, nil, harness.Echo)
	occupant.Close()
	server.WaitLog("upstream " + u[0].Addr + " is up")
}
