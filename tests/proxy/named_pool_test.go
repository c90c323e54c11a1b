//go:build linux

package proxy_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A poolRig is a Caddy with the pool app, and a server that uses it.
type poolRig struct {
	*harness.Caddy
	t       *testing.T
	address string
	handler string
}

func startPool(t *testing.T, lines ...string) *poolRig {
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: "proxy pool app"}
	r.Caddy = harness.Start(t, r.config(lines...))
	return r
}

func (r *poolRig) config(lines ...string) string {
	return harness.Appf("pool app {\n%s\n}\n%s {\n%s\n}", strings.Join(lines, "\n"), r.address, r.handler)
}

// dialerFrom connects from 127.0.1.<client>.
func dialerFrom(client int) *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, byte(client))}}
}

func dialFrom(t *testing.T, client int, address string) *harness.Conn {
	t.Helper()
	conn, err := dialerFrom(client).Dial("tcp", address)
	harness.Must(t, err)
	return harness.Wrap(t, conn)
}

// open connects a client, which stays, and expects the letter of its upstream.
func (r *poolRig) open(client int, letter string) *harness.Conn {
	r.t.Helper()
	conn := dialFrom(r.t, client, r.address)
	conn.Expect(letter)
	return conn
}

// leave closes a client, and waits until Caddy has seen that.
func (r *poolRig) leave(conn *harness.Conn) {
	r.t.Helper()
	before := r.Metric("upstream_connections")
	conn.Close()
	r.WaitMetric(before-1, "upstream_connections")
}

func (r *poolRig) visit(client int, letter string) {
	r.t.Helper()
	r.leave(r.open(client, letter))
}

func lettersAt(t *testing.T, address string, n int) (letters string) {
	for range n {
		letters += harness.Dial(t, address).Receive(1)
	}
	return letters
}

func expectLettersAt(t *testing.T, address, want string) {
	t.Helper()
	if got := lettersAt(t, address, len(want)); got != want {
		t.Fatalf("the clients went to %s, want %s", got, want)
	}
}

func TestServersAndAWrapperShareAPoolsTurnsAndCounts(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	one, two, shared := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, fmt.Sprintf(`{
		ioloop {
			pool app %s %s {
				lb_policy round_robin
				unhealthy_connection_count 2
			}
			%s {
				proxy pool app
			}
			%s {
				proxy pool app
			}
		}
		servers {
			listener_wrappers {
				ioloop {
					proxy pool app
				}
			}
		}
	}
	http://%s {
		bind 127.0.0.1
	}`, u[0].Addr, u[1].Addr, one, two, shared))
	expectLettersAt(t, one, "a")
	expectLettersAt(t, two, "b")
	expectLettersAt(t, shared, "ab")
	harness.Visit(one, nil, "", "a") // which is reset, perhaps before it has connected
	caddy.WaitLog("got no upstream: over_limit", `"pool":"app"`)
	caddy.WaitMetric(2, "upstreams_available", `pool="app"`)
	harness.ExpectLines(t, caddy.Operate("status"), `app +2 of 2`)
}

func TestAPoolServesTCPAndUDPWithOneDrain(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	harness.EchoUDP(t, u[0].Addr, "a ")
	harness.EchoUDP(t, u[1].Addr, "b ")
	tcp, udp := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("pool dns %s {\nlb_policy first\n}\n%s {\nproxy pool dns\n}\nudp/%s {\nproxy pool dns {\nresponses 1\n}\n}", addresses, tcp, udp))
	expect := func(letter string) {
		t.Helper()
		expectLettersAt(t, tcp, letter)
		if got := harness.DialUDP(t, udp).Ask("query"); got != letter+" query" {
			t.Fatalf("got %q from UDP, want upstream %s", got, letter)
		}
	}
	expect("a")
	caddy.Operate("drain", u[0].Addr, "--pool", "dns")
	expect("b")
}

func TestClientsThatWaitOrAreBeingRoutedGetADeclaredPoolsNewUpstreams(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	r := &poolRig{t: t, address: harness.FreeAddr(t), handler: afterHello("proxy pool app")}
	r.Caddy = harness.Start(t, r.config(upstreamWith(u[0].Addr, "max_connections 1"), "lb_try_duration 1h", "lb_try_interval 1h"))
	first, waiting, late := harness.Dial(t, r.address), harness.Dial(t, r.address), harness.Dial(t, r.address)
	first.Send("hello")
	first.Expect("a")
	waiting.Send("hello")
	r.WaitMetric(1, "upstream_waiting", `pool="app"`)
	r.WaitMetric(3, "connections_open")

	r.Reload(r.config(upstreamWith(u[1].Addr)))
	waiting.Expect("b")
	late.Send("hello")
	late.Expect("b")
}

func TestADrainHoldsForAClientOfAnEarlierConfig(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	server := harness.Serve(t, afterHello("proxy"+addresses+" {\nlb_policy first\n}"))
	client := lateClient(server)
	server.Operate("drain", u[0].Addr)
	server.Reload(server.Config(afterHello("proxy " + u[1].Addr)))
	client.Send("hello")
	client.Expect("b")
}

func TestADrainOutlastsADNSAnswerThatLacksItsUpstream(t *testing.T) {
	t.Parallel()
	u, port := letteredHosts(t, 2)
	both := []string{"db.test. A 127.0.0.2", "db.test. A 127.0.0.3"}
	dns := harness.ServeDNS(t, harness.FreeAddr(t), both...)
	server := harness.Serve(t, proxyWith("dynamic a db.test. "+port+" {\nrefresh 20ms\n}", "resolvers "+dns.Addr, "lb_policy round_robin"))
	server.WaitMetric(2, "upstreams_available")
	server.Operate("drain", u[0].Addr)
	dns.Set(both[1])
	awaitUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "")
	dns.Set(both...)
	awaitUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
	expectLetters(t, server, "bbbb")
}

func TestDrainWithAPoolLeavesOtherPoolsAloneAndWaitsOnlyForItsOwn(t *testing.T) {
	t.Parallel()
	u, addresses := letteredUpstreams(t, 2)
	web, jobs := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("pool web %s {\nlb_policy first\n}\npool jobs %[1]s {\nlb_policy first\n}\n%s {\nproxy pool web\n}\n%s {\nproxy pool jobs\n}", addresses, web, jobs))
	expectLettersAt(t, jobs, "a")
	session := harness.Dial(t, web)
	session.Expect("a")
	_, err := caddy.Run("ioloop", "drain", u[0].Addr, "--pool", "web", "--wait", "--timeout", "1ms")
	harness.ExpectError(t, err, "still has 1 connection")
	session.Close()
	harness.ExpectLines(t, caddy.Operate("drain", u[0].Addr, "--pool", "web", "--wait"), "no connections left in pool web")
	expectLettersAt(t, web, "b")
	expectLettersAt(t, jobs, "a")
	harness.ExpectLines(t, caddy.Operate("status"), u[0].Addr+` .* drained in web \S+ ago`)

	caddy.Operate("drain", u[0].Addr)
	_, err = caddy.Run("ioloop", "ready", u[0].Addr, "--pool", "jobs")
	harness.ExpectError(t, err, "without --pool")
	caddy.Operate("ready", u[0].Addr)
	expectLettersAt(t, web, "a")
}

func TestADrainAndAWeightEndByThemselvesAfterFor(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	r := startPool(t, upstreamWith(u[0].Addr), "lb_try_duration 1h", "lb_try_interval 1h")
	for _, order := range [][]string{{"drain", u[0].Addr}, {"weight", u[0].Addr, "0"}} {
		harness.ExpectLines(t, r.Operate(append(order, "--for", "200ms")...), "No other upstream is left for pool app")
		r.visit(1, "a")
	}
}

func TestAWeightIsInForceWithNoReloadAndLastsThroughOne(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	lines := []string{upstreamWith(u[0].Addr), upstreamWith(u[1].Addr), "lb_policy weighted_round_robin"}
	r := startPool(t, lines...)
	r.Operate("weight", u[0].Addr, "3")
	expectShare(t, lettersAt(t, r.address, 8), "a", 6, 6)
	r.Reload(r.config(append(lines, "dial_timeout 9s")...))
	expectShare(t, lettersAt(t, r.address, 8), "a", 6, 6)
	harness.ExpectLines(t, r.Operate("status"), u[0].Addr+` .* weight 3 set \S+ ago`)
	r.Operate("weight", u[0].Addr, "reset")
	expectShare(t, lettersAt(t, r.address, 8), "a", 4, 4)
}

func TestStatusShowsAPoolsDrainsAndWeightsHoweverManyUpstreamsItHas(t *testing.T) {
	t.Parallel()
	var lines []string
	for i := range 30 {
		lines = append(lines, upstreamWith(fmt.Sprint("unix/missing-", 10+i)))
	}
	r := startPool(t, lines...)
	r.Operate("drain", "unix/missing-38", "--pool", "app")
	r.Operate("weight", "unix/missing-39", "3")
	output, err := r.Run("ioloop", "status")
	harness.Must(t, err)
	if !strings.Contains(output, "drained in app") || !strings.Contains(output, "weight 3 set") {
		t.Error(output)
	}
}

func TestOrdersThatCannotBeCarriedOutSayWhy(t *testing.T) {
	t.Parallel()
	r := startPool(t, "upstream 127.0.0.1:1", "lb_policy round_robin")
	for command, want := range map[string]string{
		"weight 127.0.0.1:1 5":              "lb_policy round_robin, which takes no weights",
		"weight 127.0.0.1:1 10001":          "from 1 to 10000",
		"weight 127.0.0.1:1 5%":             "not a weight",
		"weight 127.0.0.1:1":                "an upstream and a number",
		"weight 127.0.0.1:1 reset --for 1m": "leave it out with reset",
		"drain 127.0.0.1:1 --pool ap":       `there is no pool "ap"`,
		"drain 127.0.0.1:1 --pool=":         "--pool is empty",
		"drain 127.0.0.1:2 --pool app":      `no upstream "127.0.0.1:2" in pool app`,
		"drain 127.0.0.1:1 --for 10":        "not a duration",
	} {
		_, err := r.Run(append([]string{"ioloop"}, strings.Fields(command)...)...)
		harness.ExpectError(t, err, want)
	}
	r.WaitMetric(1, "upstreams_available")
}

func TestPoolConfigErrorsSayWhatToWrite(t *testing.T) {
	t.Parallel()
	const app = "pool app 10.0.0.1:80\n"
	serve := func(handler string) string { return ":9000 {\n" + handler + "\n}" }
	for config, want := range map[string]string{
		app + serve("proxy pool ap"):                               `there is no pool "ap"; did you mean`,
		serve("proxy pool app"):                                    "declare it in the ioloop block",
		app + app:                                                  "declared twice",
		"pool 10.0.0.1:80 10.0.0.2:80":                             "is not a name for a pool",
		"pool app":                                                 "needs an upstream",
		"pool app 10.0.0.1:80 {\nport 81\n}":                       "belongs in the block of proxy pool app",
		"pool app 10.0.0.1:80 {\nsticky source\n}":                 "needs a placeholder",
		"pool app 10.0.0.1:80 {\nclose_backups\n}":                 "needs an active check",
		app + serve("proxy pool app {\nlb_policy first\n}"):        "put it in the block of pool app",
		app + serve("proxy pool app {\nport 70000\n}"):             "from 1 to 65535",
		serve("proxy 10.0.0.1:80 {\nsticky\n}"):                    "sticky needs a declared pool",
		"pool app tcp/10.0.0.1:80\nudp/" + serve("proxy pool app"): "a TCP upstream cannot take UDP sessions",
		serve("proxy tcp://{l4.tls.server_name}.internal:443"):     "write {l4.tls.server_name}.internal:443",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("%s", config)), want)
	}
}

func TestAPoolsPlaceholdersNeedTheirMatcherBeforeEachUse(t *testing.T) {
	t.Parallel()
	const provided = ":9000 {\n@desktop rdp\nroute @desktop {\nproxy pool app\n}\n}"
	for _, option := range []string{
		"sticky {l4.rdp.cookie_hash}",
		"lb_policy hash {l4.rdp.cookie_hash}",
		"proxy_protocol v2\nproxy_protocol_tlv 0xE0 {l4.rdp.cookie_hash}",
		"upstream 10.0.0.2:80 {\ntls_server_name {l4.rdp.cookie_hash}.test\n}",
		"upstream {l4.rdp.cookie_hash}.test:80\nallow_hosts *.test",
	} {
		declared := "pool app 10.0.0.1:80 {\n" + option + "\n}\n"
		harness.Must(t, harness.Validate(t, harness.Appf("%s", declared+provided)))
		harness.ExpectError(t, harness.Validate(t, harness.Appf("%s", declared+":9000 {\nproxy pool app\n}")), "{l4.rdp.cookie_hash} can have no value here")
	}
}

func TestCloseBackupsEndsTheBackupsConnectionsAfterAFailback(t *testing.T) {
	t.Parallel()
	main, backup := startMachine(t, harness.FreeAddr(t), "stopped"), startMachine(t, harness.FreeAddr(t), "ok backup")
	server := harness.Serve(t, proxyWith(upstreamWith(main.Addr), upstreamWith(backup.Addr, "backup"),
		"health_send .", "health_expect ok", "health_interval 20ms", "health_timeout 10m", "close_backups 500ms"))
	onBackup := server.Dial()
	onBackup.Expect("ok backup\n")
	main.role.Store("ok main")
	onBackup.ExpectReset()
	server.WaitMetric(1, "closes_total", `cause="failback"`)
	onMain := server.Dial()
	onMain.Expect("ok main\n")

	server.Operate("drain", main.Addr)
	onBackup = server.Dial()
	onBackup.Expect("ok backup\n")
	server.Operate("ready", main.Addr)
	onBackup.ExpectReset()
	onMain.Send("1")
	onMain.Expect("1")
}

func TestCloseBackupsFollowsAMainUpstreamThatHasANewAddressOrItsWeightBack(t *testing.T) {
	t.Parallel()
	main, backup := harness.Listen(t, harness.Greet("a")), harness.Listen(t, harness.Greet("b"))
	list := harness.WriteFile(t, "list", harness.FreeAddr(t))
	r := startPool(t, "dynamic file "+list, upstreamWith(backup.Addr, "backup"), "health_interval 1h", "close_backups 100ms")
	onBackup := r.open(1, "b")
	harness.Must(t, os.WriteFile(list, []byte(main.Addr), 0o600))
	onBackup.ExpectReset()
	onMain := r.open(1, "a")

	r.Operate("weight", main.Addr, "0")
	onBackup = r.open(1, "b")
	r.Operate("weight", main.Addr, "reset")
	onBackup.ExpectReset()
	harness.Must(t, harness.Exchange(onMain, "still", "still"))
}

func TestCloseIfUnhealthyHasItsOwnCauseAndFollowsAPoolsNameToAnotherRoute(t *testing.T) {
	t.Parallel()
	m := startMachine(t, harness.FreeAddr(t), "primary")
	lines := []string{upstreamWith(m.Addr), "health_send .", "health_expect primary", "health_interval 20ms", "health_timeout 10m", "close_if_unhealthy"}
	r := startPool(t, lines...)
	client := r.open(1, "primary\n")
	r.handler = "@local remote_ip 127.0.0.0/8\nroute @local {\nproxy pool app\n}"
	r.Reload(r.config(lines...))
	m.role.Store("replica")
	client.ExpectReset()
	r.WaitMetric(1, "closes_total", `cause="upstream_down"`)
}

func TestCanaryRecipeShiftsClientsWithNoReload(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		harness.ListenOn(t, "127.0.0.1:8080", nil, harness.Greet("a"))
		harness.ListenOn(t, "127.0.0.2:8080", nil, harness.Greet("b"))
		caddy := startRecipe(t, "A canary")
		commands := strings.Split(harness.Recipe(t, "A canary", "sh", "10.0.0.", "127.0.0.", "caddy ioloop ", ""), "\n")
		expectShare(t, lettersAt(t, "127.0.0.1:9000", 20), "b", 0, 0)
		caddy.Operate(strings.Fields(commands[0])...)
		caddy.WaitMetric(2, "upstreams_available")
		expectShare(t, lettersAt(t, "127.0.0.1:9000", 100), "b", 5, 5)
		harness.ExpectLines(t, caddy.Operate(strings.Fields(commands[1])...), `weight 5 set in app \S+ ago, \S+ left`)
		caddy.Operate(strings.Fields(commands[2])...)
		expectShare(t, lettersAt(t, "127.0.0.1:9000", 100), "b", 0, 0)
	})
}
