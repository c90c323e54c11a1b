//go:build linux

package proxy_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestABackupGetsClientsOnlyWhileNoOtherUpstreamCan(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	server := harness.Serve(t, proxyWith(upstreamWith(u[0].Addr, "backup"), upstreamWith(u[1].Addr, "max_connections 3"), "fail_duration 20ms"))
	expectLetters(t, server, "bbba")
	server.Reload(server.Config(proxyWith(upstreamWith(u[0].Addr, "backup"), upstreamWith(u[1].Addr), "fail_duration 20ms")))
	u[1].Close()
	expectLetters(t, server, "aa")
	harness.ListenOn(t, u[1].Addr, nil, harness.Greet("b"))
	server.WaitLog("takes connections again")
	expectLetters(t, server, "bbb")
}

func TestAnUpstreamOfWeightZeroGetsNoClient(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	address := harness.FreeAddr(t)
	harness.Start(t, fmt.Sprintf(`{"apps": {"ioloop": {"servers": {"a": {"listen": [%q], "routes": [{"handle": [{"handler": "proxy",
		"upstreams": [{"dial": [%q], "weight": 0}, {"dial": [%q]}], "load_balancing": {"selection": {"policy": "first"}}}]}]}}}}}`, address, u[0].Addr, u[1].Addr))
	harness.Dial(t, address).Expect("b")
	expectNoUpstream(t, harness.Serve(t, proxyWith(upstreamWith(u[0].Addr, "weight 0"))), "weight 0")
}

func TestAnUpstreamStartsSlowlyWhenItJoinsOrComesBackButNotAtTheStart(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 3)
	const options = " {\nlb_policy round_robin\nslow_start 10h\n}"
	server := harness.Serve(t, "proxy "+u[0].Addr+" "+u[1].Addr+options)
	expectLetters(t, server, "abab")

	server.Reload(server.Config("proxy" + addresses + options))
	expectShare(t, lettersOf(server, 60), "c", 0, 7)
	server.Operate("drain", u[0].Addr)
	server.Operate("ready", u[0].Addr)
	expectShare(t, lettersOf(server, 60), "b", 50, 60)
}

func TestAnUpgradeStartsNoUpstreamSlowly(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: "proxy pool app"}
	caddy := harness.StartUpgradable(t, r.config(upstreamWith(u[0].Addr), upstreamWith(u[1].Addr), "lb_policy round_robin", "slow_start 1h"), nil)
	r.open(1, "a") // so the new process hears of one address, and not of the other
	caddy.Upgrade(nil)
	expectLettersAt(t, r.address, "ababab")
}

func TestHashSendsClientsWithOneKeyToOneUpstream(t *testing.T) {
	t.Parallel()
	_, addresses := letteredUpstreams(t, 4)
	server := harness.Serve(t, "@http http\nroute @http {\nproxy"+addresses+" {\nlb_policy hash {l4.http.host}\n}\n}")
	byHost := func() (letters string) {
		for i := range 30 {
			client := server.Dial()
			client.Send(fmt.Sprintf("GET / HTTP/1.1\r\nHost: site%d.test\r\n\r\n", i))
			letters += client.Receive(1)
		}
		return letters
	}
	first := byHost()
	expectShare(t, first, first[:1], 1, 29)
	if second := byHost(); second != first {
		t.Errorf("the hosts went to %s, and then to %s", first, second)
	}
}

// lineUp connects clients that each send their number, and returns when all are waiting behind one that is served.
func lineUp(server *harness.Server, n int) {
	for i := range n {
		client := server.Dial()
		client.Send(fmt.Sprintln(i))
		client.HalfClose()
		server.WaitMetric(float64(i+2), "connections_open")
	}
}

func TestWaitingClientsAreServedInOrderAsSoonAsThereIsRoom(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr, "max_connections 1"), "lb_try_duration 1h", "lb_try_interval 1h"))
	holder, served := proxyRig{Server: server, upstream: upstream}.connect()
	lineUp(server, 20)
	holder.Close()
	for i := range 20 {
		served.Close()
		served = upstream.Accept()
		served.Expect(fmt.Sprintln(i))
		served.Send("ok")
	}
}

func TestANewClientDoesNotOvertakeThoseThatAnUpstreamHasRefused(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	server := harness.Serve(t, proxyWith(upstreamWith(address, "max_connections 1"), "lb_try_duration 1h", "lb_try_interval 1h", "fail_duration 2s"))
	const n = 5
	var upstream *harness.Upstream
	for i := range n {
		if i == n-1 {
			if dials := server.Metric("upstream_dial_errors_total"); dials != 1 {
				t.Errorf("%d clients made %v dials in one round", i, dials)
			}
			upstream = harness.ListenOn(t, address, nil, nil)
		}
		server.Dial().Send(fmt.Sprintln(i))
		if i < n-1 {
			server.WaitMetric(float64(i+1), "upstream_waiting")
			server.WaitMetric(0, "upstream_connections")
		}
	}
	for i := 0; i < n; {
		served := upstream.Accept()
		if got, _ := io.ReadAll(io.LimitReader(served, 2)); len(got) > 0 { // or it is the probe
			if string(got) != fmt.Sprintln(i) {
				t.Fatalf("client %q was served in place %d", got, i)
			}
			served.Send("ok")
			i++
		}
		served.Reset()
	}
}

func TestANewClientDoesNotOvertakeRefusedOnesThoughTheUpstreamIsNotFailing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ port, option string }{
		"fail_duration off": {"", "fail_duration off"},
		"max_fails":         {"", "max_fails 10"},
		"a placeholder":     {"{l4.conn.local_port}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			port, spare := fmt.Sprint(harness.FreePort(t)), harness.UnixAddr(t)
			caddy := harness.Start(t, harness.Appf("127.0.0.1:%s {\n%s\n}", port, proxyWith(
				upstreamWith("127.0.0.2:"+cmp.Or(test.port, port), "max_connections 1"), upstreamWith(spare, "backup"),
				"lb_try_duration 1h", "lb_try_interval 1h", test.option)))
			caddy.Operate("drain", spare)
			harness.Dial(t, "127.0.0.1:"+port).Send("first")
			caddy.WaitMetric(1, "upstream_waiting")

			upstream := harness.ListenOn(t, "127.0.0.2:"+port, nil, nil)
			harness.Dial(t, "127.0.0.1:"+port).Send("later")
			harness.Eventually(t, "the later client to be dealt with", func() bool {
				return caddy.Metric("upstream_waiting") == 2 || upstream.Accepted() > 0
			})
			caddy.Operate("ready", spare) // which starts the next round
			upstream.Accept().Expect("first")
		})
	}
}

func TestAClientThatWaitsForOneAddressHoldsUpNoClientOfAnother(t *testing.T) {
	t.Parallel()
	dead, alive := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.ListenOn(t, "127.0.0.2:"+harness.Port(alive), nil, harness.Greet("a"))
	caddy := harness.Start(t, harness.Appf("%s %s {\n%s\n}", dead, alive,
		proxyWith(upstreamWith("127.0.0.2:{l4.conn.local_port}"), "lb_try_duration 1h", "lb_try_interval 1h")))
	harness.Dial(t, dead)
	caddy.WaitMetric(1, "upstream_waiting")
	harness.Dial(t, alive).Expect("a")
}

func TestAWaitingClientThatLeavesGivesUpItsPlace(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	server := harness.Serve(t, proxyWith(upstreamWith(u[0].Addr), "lb_try_duration 1h", "lb_try_interval 1h"))
	server.Operate("drain", u[0].Addr)
	first := server.Dial()
	server.WaitMetric(1, "upstream_waiting")
	second := server.Dial()
	server.WaitMetric(2, "upstream_waiting")
	first.Reset()
	server.WaitMetric(1, "upstream_waiting")
	server.Operate("ready", u[0].Addr)
	second.Expect("a")
}

func TestEachPoolShowsItsOwnHealth(t *testing.T) {
	t.Parallel()
	primary, replica := harness.Listen(t, harness.Greet("primary\n")), harness.Listen(t, harness.Greet("replica\n"))
	writes, reads := harness.FreeAddr(t), harness.FreeAddr(t)
	pool := func(address, role string) string {
		return fmt.Sprintf("%s {\nproxy %s %s {\nhealth_expect %s\nhealth_interval 20ms\nhealth_timeout 1s\n}\n}", address, primary.Addr, replica.Addr, role)
	}
	caddy := harness.Start(t, harness.Appf("%s\n%s", pool(writes, "primary"), pool(reads, "replica")))
	caddy.WaitLog("upstream " + replica.Addr + " is down")
	caddy.WaitLog("upstream " + primary.Addr + " is down")
	harness.ExpectLines(t, caddy.Operate("status", "--check"), writes+".* down: "+replica.Addr, reads+".* down: "+primary.Addr)
	caddy.WaitLog("upstream "+replica.Addr+" is down", `"server":"`+writes+`"`, `"route":"default"`)
	caddy.WaitMetric(1, "upstreams_available", writes)
	caddy.WaitMetric(2, "upstream_healthy")

	primary.Close()
	caddy.WaitLog("server " + writes + ", route default has no available upstream")
	caddy.WaitMetric(0, "upstreams_available", writes)
	caddy.WaitMetric(1, "upstreams_available", reads)
	if status := caddy.Operate("status"); !strings.Contains(status, "no upstream is available") || !strings.Contains(status, "0 of 2") {
		t.Errorf("the status is\n%s", status)
	}
}

func TestAnUpstreamsClosesAndBytesAreCounted(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, "proxy "+upstream.Addr)
	client, accepted := proxyRig{Server: server, upstream: upstream}.connect()
	client.Send("bye")
	accepted.Expect("bye")
	accepted.Reset()
	server.WaitMetric(1, "upstream_closes_total", `cause="reset"`, upstream.Addr)
	server.WaitMetric(11, "upstream_bytes_total", `direction="in"`)
	server.WaitMetric(3, "upstream_bytes_total", `direction="out"`)
}

func TestDrainWaitsForConnectionsAndSaysWhenItTakesTheLastUpstream(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	server := harness.Serve(t, "proxy"+addresses+" {\nlb_policy first\n}")
	client := server.Dial()
	client.Expect("a")
	if printed := server.Operate("drain", u[1].Addr, "--wait"); strings.Contains(printed, "will now fail") {
		t.Errorf("with an upstream left, drain says %q", printed)
	}
	_, err := server.Run("ioloop", "drain", u[0].Addr, "--wait", "--timeout", "10ms")
	harness.ExpectError(t, err, "still has 1 connection")
	server.Operate("ready", u[0].Addr)

	var printed bytes.Buffer
	wait := server.Command("ioloop", "drain", u[0].Addr, "--wait")
	wait.Stdout = &printed
	harness.Must(t, wait.Start())
	awaitUpstreamMetric(t, server.Caddy, "draining", u[0].Addr, "1")
	client.Close()
	harness.Must(t, wait.Wait())
	expectUpstreamMetric(t, server.Caddy, "connections", u[0].Addr, "0")
	if text := printed.String(); !strings.Contains(text, "new clients will now fail") || !strings.Contains(text, "no connections left") {
		t.Errorf("drain says %q", text)
	}
}
