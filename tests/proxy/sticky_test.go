//go:build linux

package proxy_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// stickyLines lists upstreams for lb_policy first, so that a new client's upstream is known.
func stickyLines(upstreams ...*harness.Upstream) []string {
	lines := []string{"sticky", "lb_policy first"}
	for _, u := range upstreams {
		lines = append(lines, upstreamWith(u.Addr))
	}
	return lines
}

func (r *poolRig) expectRefusal(client int, address string, why ...string) {
	r.t.Helper()
	if conn, err := dialerFrom(client).Dial("tcp", address); err == nil { // the reset can come before connect returns
		harness.Wrap(r.t, conn).ExpectClosed()
	}
	r.WaitLog(append(why, "got no upstream")...)
}

func TestAStickyClientStaysThroughANewUpstreamAReloadAndWeightZero(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	r := startPool(t, stickyLines(u[0])...)
	r.visit(1, "a")
	r.Reload(r.config(stickyLines(u[1], u[0])...))
	r.visit(1, "a")
	r.visit(2, "b")
	r.Reload(r.config("sticky", upstreamWith(u[0].Addr, "weight 0"), upstreamWith(u[1].Addr)))
	r.visit(1, "a")
}

func TestAStickyKeyIsForgottenAfterItsTTLOrPastMaxUnlessItHasAConnection(t *testing.T) {
	t.Parallel()
	for limit, latestGoesTo := range map[string]string{"ttl 1ns": "b", "max 2": "a"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			u, _ := letteredUpstreams(t, 2)
			sticky := "sticky {\n" + limit + "\n}"
			r := startPool(t, sticky, upstreamWith(u[0].Addr))
			r.open(1, "a")
			r.visit(2, "a")
			r.visit(3, "a")
			r.Reload(r.config(sticky, "lb_policy first", upstreamWith(u[1].Addr), upstreamWith(u[0].Addr)))
			r.visit(1, "a")
			r.visit(3, latestGoesTo)
			r.visit(2, "b")
		})
	}
}

func TestAStickyClientGoesToADrainingOrRemovedUpstreamOnlyWhileItHasAConnectionThere(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"draining", "removed"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			u, _ := letteredUpstreams(t, 2)
			r := startPool(t, stickyLines(u...)...)
			session := r.open(1, "a")
			r.visit(2, "a")
			if how == "draining" {
				r.Operate("drain", u[0].Addr)
			} else {
				r.Reload(r.config(stickyLines(u[1])...))
			}
			r.visit(1, "a")
			r.visit(2, "b")
			r.leave(session)
			r.visit(1, "b")

			r.Reload(r.config(append(stickyLines(u...), "dial_timeout 9s")...))
			r.Operate("ready", u[0].Addr)
			r.visit(1, "b")
			r.visit(3, "a")
		})
	}
}

func TestAStickyClientWaitsForItsFullUpstreamAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	lines := []string{"sticky", "lb_policy first", upstreamWith(u[0].Addr, "max_connections 1"), upstreamWith(u[1].Addr)}
	r := startPool(t, lines...)
	session := r.open(1, "a")
	r.expectRefusal(1, r.address, "over_limit", "sticks to")

	r.Reload(r.config(append(lines, "lb_try_duration 1h", "lb_try_interval 1h")...))
	waiting := dialFrom(t, 1, r.address)
	r.WaitMetric(1, "upstream_waiting")
	r.visit(2, "b")
	session.Close()
	waiting.Expect("a")
}

func TestAStickySessionOnADrainingUpstreamDoesNotQueueBehindNewClients(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	r := startPool(t, append(stickyLines(u...), "lb_try_duration 1h")...)
	r.open(1, "a")
	r.Operate("drain", u[0].Addr)
	dialFrom(t, 2, r.address)
	r.WaitMetric(1, "upstream_waiting")
	r.open(1, "a")
}

func TestAStickyClientLeavesAnUpstreamThatIsDownForGood(t *testing.T) {
	t.Parallel()
	a, b := startMachine(t, harness.FreeAddr(t), "ok a"), startMachine(t, harness.FreeAddr(t), "ok b")
	r := startPool(t, append(stickyLines(a.Upstream, b.Upstream), "health_send .", "health_expect ok", "health_interval 20ms", "health_timeout 10m")...)
	r.open(1, "ok a\n")
	a.role.Store("stopped")
	r.WaitLog("is down")
	r.visit(1, "ok b\n")
	a.role.Store("ok a")
	r.WaitLog("is up")
	r.visit(1, "ok b\n")
}

func TestAStickyClientWhoseDialFailsMovesOnlyIfItHasNoConnectionThere(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	harness.Must(t, err)
	defer listener.Close()
	other := harness.Listen(t, harness.Greet("b"))
	r := startPool(t, "sticky", "lb_policy first", upstreamWith(listener.Addr().String()), upstreamWith(other.Addr))
	session := dialFrom(t, 1, r.address)
	accepted, err := listener.Accept()
	harness.Must(t, err)
	harness.Wrap(t, accepted).Send("a")
	session.Expect("a")

	listener.Close()
	awaitUnbound(t, listener.Addr().String())
	r.expectRefusal(1, r.address, "connection refused")
	accepted.Close()
	r.leave(session)
	r.visit(1, "b")
}

func TestAFailureOnAnotherPortMovesNoStickyClientAndIsNotHeldAgainstTheUpstream(t *testing.T) {
	t.Parallel()
	u, _ := letteredHosts(t, 2)
	dataPort, data := fmt.Sprint(harness.FreePort(t)), harness.FreeAddr(t)
	strangers := harness.ListenOn(t, "127.0.0.3:"+dataPort, nil, harness.Greet("another user's transfer"))
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: "proxy pool app\n}\n" + data + " {\nproxy pool app {\nport " + dataPort + "\n}"}
	r.Caddy = harness.Start(t, r.config(stickyLines(u...)...))
	r.visit(1, "a")
	r.expectRefusal(1, data, "connection refused")
	if strangers.Accepted() > 0 {
		t.Error("the client went to another upstream's port")
	}
	expectUpstreamMetric(t, r.Caddy, "healthy", u[0].Addr, "1")

	harness.ListenOn(t, "127.0.0.2:"+dataPort, nil, harness.Greet("data"))
	dialFrom(t, 1, data).Expect("data")
}

func TestAStickyClientStaysOnABackupOnlyWhileNoMainUpstreamIsAvailable(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	r := startPool(t, "sticky", upstreamWith(u[0].Addr), upstreamWith(u[1].Addr, "backup"))
	r.Operate("drain", u[0].Addr)
	r.open(1, "b")
	r.Operate("ready", u[0].Addr)
	r.open(1, "a")
}

func TestAStickyKeyIsAPlaceholdersTextInAnyCaseOrElseTheAddress(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 3)
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: "@web http\nroute @web {\nproxy pool app\n}\nproxy pool app"}
	r.Caddy = harness.Start(t, r.config("sticky {l4.http.host}", "lb_policy round_robin", upstreamWith(u[0].Addr), upstreamWith(u[1].Addr), upstreamWith(u[2].Addr)))
	ask := func(client int, request, letter string) {
		t.Helper()
		conn := dialFrom(t, client, r.address)
		conn.Send(request)
		conn.Expect(letter)
	}
	get := func(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }
	ask(1, get("one.test"), "a")
	ask(1, get("two.test"), "b")
	ask(2, get("ONE.test"), "a")
	ask(1, "\x00not HTTP", "c")
	ask(1, "\x00not HTTP", "c")
}

func TestFirstConnectionsThatComeAtOnceGetOneUpstream(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 3)
	r := startPool(t, "sticky", "lb_policy round_robin", upstreamWith(u[0].Addr), upstreamWith(u[1].Addr), upstreamWith(u[2].Addr))
	for client := range 20 {
		var conns []*harness.Conn
		for range 4 {
			conns = append(conns, dialFrom(t, 1+client, r.address))
		}
		first := conns[0].Receive(1)
		for _, conn := range conns[1:] {
			conn.Expect(first)
		}
	}
}

func TestStickinessHealthAndAnOpenSessionLastThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	dead := harness.FreeAddr(t)
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: "proxy pool app"}
	caddy := harness.StartUpgradable(t, r.config(append([]string{upstreamWith(dead), "fail_duration 1h"}, stickyLines(u...)...)...), nil)
	r.Caddy = caddy.Caddy
	session := r.open(1, "a")
	r.Operate("drain", u[0].Addr)
	other := r.open(2, "b")

	caddy.Upgrade(nil)
	r.leave(other) // so the old process has reported since its config ended
	expectUpstreamMetric(t, r.Caddy, "healthy", dead, "0")
	r.visit(1, "a")
	if _, err := r.Run("ioloop", "drain", u[0].Addr, "--pool", "app", "--wait", "--timeout", "1ms"); err == nil || !strings.Contains(err.Error(), "1 connection") {
		t.Errorf("drain --wait does not count the old process's connection: %v", err)
	}
	r.Operate("ready", u[0].Addr)
	r.visit(2, "b")

	r.Operate("drain", u[0].Addr)
	r.leave(session)
	r.visit(1, "b")
}

func TestWithNoReplyAStickyClientIsNotHeldByItsOwnDeadConnection(t *testing.T) {
	t.Parallel()
	broken, working := harness.Listen(t, func(net.Conn) {}), harness.Listen(t, harness.Greet("a"))
	r := startPool(t, append(stickyLines(broken, working), "fail_on no_reply")...)
	dialFrom(t, 1, r.address).Expect("a")
}
