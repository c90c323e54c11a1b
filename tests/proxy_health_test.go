package tests

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestProxyTriesAFailedUpstreamLastNotNever(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	content := "proxy" + addresses + " {\nlb_policy first\nfail_duration 1h\n}"
	server := harness.Serve(t, content)
	u[0].Close()
	expectLetters(t, server, "b")
	server.WaitLog("upstream "+u[0].Addr+" is failing", "connection refused")

	harness.ListenOn(t, u[0].Addr, nil, harness.Greet("a"))
	server.Reload(server.Config(content))
	expectLetters(t, server, "bbb")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "0")

	u[1].Close()
	expectLetters(t, server, "a")
	server.WaitLog("upstream " + u[0].Addr + " takes connections again")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
}

func TestProxyForgetsAFailureAfterFailDuration(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy first\nfail_duration 100ms\n}")
	u[0].Close()
	expectLetters(t, server, "b")
	harness.ListenOn(t, u[0].Addr, nil, harness.Greet("a"))
	harness.Eventually(t, "the first upstream to be used again", func() bool { return lettersOf(server, 1) == "a" })
}

func TestProxyKeepsTryingAnUpstreamFirstUntilMaxFails(t *testing.T) {
	t.Parallel()
	for options, dials := range map[string]string{"fail_duration 1h\nmax_fails 3": "3", "fail_duration off": "6"} {
		u, addresses := letteredUpstreams(t, 2)
		u[0].Close()
		server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy first\n"+options+"\n}")
		expectLetters(t, server, "bbbbbb")
		expectUpstreamMetric(t, server.Caddy, "dial_errors_total", u[0].Addr, dials)
	}
}

// A healthPort holds each check until the test answers it, so that the test knows how many there have been.
type healthPort struct {
	*harness.Upstream
	pending *harness.Conn
}

func (p *healthPort) options() string {
	return "health_port " + harness.Port(p.Addr) + "\nhealth_interval 5ms\nhealth_timeout 10m\nhealth_expect ^ok"
}

// answer returns when the last answer has had its effect, which the next check shows.
func (p *healthPort) answer(answers ...string) {
	if p.pending == nil {
		p.pending = p.Accept()
	}
	for _, answer := range answers {
		p.pending.Send(answer)
		p.pending.Close()
		p.pending = p.Accept()
	}
}

func TestProxyNeedsHealthFallAndHealthRiseChecksInARow(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	checks := &healthPort{Upstream: harness.Listen(t, nil)}
	server := harness.Serve(t, proxyWith(upstreamWith(u[0].Addr), checks.options(), "health_fall 3", "health_rise 2"))

	checks.answer("no", "no", "ok", "no", "no")
	client := server.Dial()
	client.Expect("a")
	checks.answer("no")
	expectNoUpstream(t, server, "down or draining")
	server.WaitLog("upstream "+u[0].Addr+" is down", "does not match health_expect")
	harness.Must(t, harness.Exchange(client, "still open", "still open"))

	checks.answer("ok", "no", "ok")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "0")
	checks.answer("ok")
	expectLetters(t, server, "a")
	server.WaitLog("upstream " + u[0].Addr + " is up")
	if n := u[0].Accepted(); n != 2 {
		t.Errorf("the traffic port got %d connections, want only the two clients'", n)
	}
}

func TestCloseIfUnhealthyCutsConnectionsEvenOfAnEarlierConfig(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream, checks := harness.Listen(t, nil), &healthPort{Upstream: harness.Listen(t, nil)}
		content := proxyWith(upstreamWith(upstream.Addr), checks.options(), "close_if_unhealthy")
		rig := proxyRig{Server: transport.Serve(t, content), upstream: upstream}
		client, server := rig.connect()
		rig.Reload(rig.Config(content))

		checks.answer("no")
		client.ExpectReset()
		server.ExpectReset()
	})
}

func TestCloseIfUnhealthyCutsAConnectionThatWasStillBeingMade(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream, checks := harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), nil), &healthPort{Upstream: harness.Listen(t, nil)}
	client := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr, "tls_trust_pool file "+ca.File, "tls_timeout 10m"), checks.options(), "close_if_unhealthy")).Dial()
	beforeHandshake := upstream.Accept()

	checks.answer("no")
	beforeHandshake.ExpectClosed() // reading shakes hands
	client.ExpectReset()
}

func TestProxyChecksAtTheStartAndSendsADownUpstreamNothing(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	u[0].Close()
	server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy first\nhealth_interval 1h\n}")
	server.WaitLog("upstream "+u[0].Addr+" is down", "connection refused")

	back := harness.ListenOn(t, u[0].Addr, nil, harness.Greet("a"))
	expectLetters(t, server, "bb")
	u[1].Close()
	expectNoUpstream(t, server)
	if back.Accepted() > 0 {
		t.Error("the upstream that is down was dialled")
	}
}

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
		io.WriteString(w, "role: primary")
	}))
	t.Cleanup(web.Close)
	address := web.Listener.Addr().String()

	for options, verdict := range map[string]string{
		"health_uri /?status=204":                        "1",
		"health_uri /?status=503":                        "0",
		"health_uri /?status=302":                        "0",
		"health_uri /?status=302\nhealth_status 3xx":     "1",
		"health_uri /?status=401\nhealth_status 401":     "1",
		"health_uri /?status=204\nhealth_status 200":     "0",
		"health_uri /?status=200\nhealth_expect primary": "1",
		"health_uri /?status=200\nhealth_expect replica": "0",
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

func TestChecksOfAHealthPortArePlain(t *testing.T) {
	t.Parallel()
	checks := harness.Listen(t, nil)
	harness.Serve(t, proxyWith(upstreamWith(harness.FreeAddr(t), "tls"), "proxy_protocol v2", "health_send PING", "health_port "+harness.Port(checks.Addr)))
	if got := checks.Accept().ReceiveAll(); got != "PING" {
		t.Errorf("the health port got %q", got)
	}
}

func TestRoutesThatAskOneUpstreamDifferentThingsKeepTheirOwnVerdicts(t *testing.T) {
	t.Parallel()
	upstream, writes, reads := harness.Listen(t, harness.Greet("replica\n")), harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\nproxy %s {\nhealth_expect primary\nhealth_timeout 100ms\n}\n}\n%s {\nproxy %[2]s {\nhealth_expect replica\n}\n}",
		writes, upstream.Addr, reads))
	caddy.WaitLog("is down")
	harness.Dial(t, reads).Expect("replica\n")
	if harness.Visit(writes, nil, "", "replica\n") == nil {
		t.Error("a client of the route for the primary reached a replica")
	}
}

func TestHealthOutlastsReloadsWhichAddNoChecks(t *testing.T) {
	t.Parallel()
	address, checks := harness.FreeAddr(t), harness.Listen(t, nil)
	content := func(interval string) string {
		return proxyWith(upstreamWith(address), "health_port "+harness.Port(checks.Addr), "health_expect ok", "health_timeout 10m", "health_interval "+interval)
	}
	server := harness.Serve(t, content("1h"))
	checks.Accept().Close()
	server.WaitLog("is down")

	for range 5 {
		server.Reload(server.Config(content("1h")))
	}
	expectUpstreamMetric(t, server.Caddy, "healthy", address, "0")

	server.Reload(server.Config(content("2h")))
	unanswered := checks.Accept()
	expectUpstreamMetric(t, server.Caddy, "healthy", address, "0")

	server.Reload(server.Config("reverse_echo"))
	unanswered.ExpectClosed()
	expectUpstreamMetric(t, server.Caddy, "healthy", address, "")
	if n := checks.Accepted(); n != 2 {
		t.Errorf("there were %d checks, want one for each interval", n)
	}
}

func TestAFailedConfigChecksNothingAndLeavesHealthAlone(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	server := harness.Serve(t, "proxy "+u[0].Addr)
	checked := server.Config("proxy" + addresses + " {\nhealth_expect never\nhealth_interval 1ms\nhealth_timeout 1ms\n}")
	harness.Must(t, harness.Validate(t, checked))
	taken := harness.Listen(t, nil).Addr
	harness.ExpectError(t, server.TryReload(checked+"http://"+taken+" {\nbind 127.0.0.1\n}\n"), "address already in use")

	expectLetters(t, server, "a")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[1].Addr, "")
	if n := u[0].Accepted() + u[1].Accepted(); n != 1 {
		t.Errorf("the upstreams got %d connections, want only the client's", n)
	}
}

func TestReloadsThatChangeEveryUpstreamLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	upstreams := func(generation int) string {
		lines := []string{"health_interval 1h"}
		for i := range 100 {
			lines = append(lines, fmt.Sprintf("upstream unix/missing-%d-%d", generation, i))
		}
		return proxyWith(lines...)
	}
	server := harness.Serve(t, upstreams(0))
	reload := func(from, to int) {
		for generation := from; generation < to; generation++ {
			server.Reload(server.Config(upstreams(generation)))
		}
	}
	reload(1, 5)
	heap, goroutines, descriptors := server.Heap(), server.Goroutines(), server.Descriptors()
	reload(5, 35)

	if series := strings.Count(server.Get("/metrics"), "\ncaddy_ioloop_upstream_dial_errors_total{"); series != 100 {
		t.Errorf("100 upstreams have %d series", series)
	}
	harness.Eventually(t, "the old configs to be let go", func() bool {
		return server.Goroutines() <= goroutines+2 && server.Descriptors() <= descriptors && server.Heap() < heap+1<<20
	})
}

func TestRunningOutOfDescriptorsMarksNoUpstreamDown(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	server := harness.Serve(t, "matching_timeout 10m\nroute {\npostgres_tls\n}\n@ssh ssh\nroute @ssh {\n"+
		proxyWith(upstreamWith(u[0].Addr), "health_interval 5ms")+"\n}")
	client := server.Dial()
	client.Send("\x00\x00\x00\x08\x04\xd2\x16\x2f")
	client.Expect("S") // so it has been accepted, and the proxy has yet to dial

	server.LimitDescriptors(3)
	client.Send("SSH-2.0-test\r\n")
	server.WaitLog("a connection got no upstream", "too many open files")
	server.WaitLog("could not be checked", "too many open files")

	server.LimitDescriptors(1024)
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
	if blamed := len(server.Logs("is down")) + len(server.Logs("is failing")); blamed > 0 {
		t.Errorf("the upstream was blamed %d times", blamed)
	}
}

func TestRunningOutOfPortsMarksNoUpstreamDown(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	server := harness.Serve(t, proxyWith(upstreamWith(u[0].Addr, "local_addr "+harness.FreeAddr(t))))
	expectLetters(t, server, "a") // which takes the only port
	expectNoUpstream(t, server, "cannot assign requested address")
	expectUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
}
