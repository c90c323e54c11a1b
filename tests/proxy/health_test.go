package proxy_test

import (
	"fmt"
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

func TestProxyReturnsToAnUpstreamThatIsBack(t *testing.T) {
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

	checks.answer("ok", "no", "no", "ok", "no", "no")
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
		checks.answer("ok")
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
	checks.answer("ok")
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
	for range 30 { // Caddy starts apps in any order, and ours must start before the one that fails.
		harness.ExpectError(t, server.TryReload(checked+"http://"+taken+" {\nbind 127.0.0.1\n}\n"), "address already in use")
	}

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

	harness.Eventually(t, "100 upstreams to have 100 series", func() bool {
		return strings.Count(server.Get("/metrics"), "\ncaddy_ioloop_upstream_dial_errors_total{") == 100
	})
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
