//go:build linux

package limits_test

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const exemptOffice = "@office remote_ip 127.0.0.9\nroute @office {\necho\n}\n"

func TestRouteLimitCountsOnlyItsOwnClientsThroughAReload(t *testing.T) {
	t.Parallel()
	const limited = "route {\nlimit {\nmax_connections 3\nmax_connections_per_ip 2\n}\necho\n}"
	server := harness.Serve(t, exemptOffice+limited)
	first := echoFrom(t, server, "127.0.0.2", "")
	echoFrom(t, server, "127.0.0.2", "")
	expectServed(t, server, "127.0.0.2", "", 1, 0)
	server.WaitLog(`"level":"warn"`, "max_connections_per_ip", "127.0.0.2")
	for range 4 {
		echoFrom(t, server, "127.0.0.9", "")
	}

	server.Reload(server.Config("@new remote_ip 192.0.2.1\nroute @new {\nclose\n}\n" + exemptOffice + limited))
	expectServed(t, server, "127.0.0.2", "", 1, 0)
	echoFrom(t, server, "127.0.0.3", "")
	expectServed(t, server, "127.0.0.4", "", 1, 0)
	server.WaitLog("the route has reached max_connections")
	if len(server.Logs("the route has reached max_connections", `"route":"default"`)) == 0 {
		t.Error("the warning does not say which route")
	}
	server.WaitMetric(3, "closes_total", `cause="over_limit"`)
	first.Close()
	harness.Eventually(t, "its place to be free", func() bool { return servedFrom(t, server, "127.0.0.2", "", 1) == 1 })
}

func TestBanForRefusesAnAddressAtItsLimitOnlyUntilUnban(t *testing.T) {
	t.Parallel()
	const options = "max_connection_rate_per_ip 1/h 2\nban_for 1h\n"
	for _, place := range []struct{ route, config string }{
		{"", options + "echo"},
		{" route default", "route {\nlimit {\n" + options + "}\necho\n}"},
	} {
		route, config := place.route, place.config
		other := harness.FreeAddr(t)
		server := harness.Serve(t, config)
		withOther := func(config string) string {
			return harness.WithGlobalOptions("ioloop {\n"+other+" {\necho\n}\n}", server.Config(config))
		}
		open := echoFrom(t, server, "127.0.0.2", "")
		expectServed(t, server, "127.0.0.2", "", 5, 1)
		server.WaitLog("and is banned", `"client":"127.0.0.2"`)

		// A rate that nobody reaches shows that the ban is what refuses.
		server.Reload(withOther(strings.Replace(config, "1/h 2", "1000/s", 1)))
		expectServed(t, server, "127.0.0.2", "", 3, 0)
		expectServed(t, server, "127.0.0.3", "", 1, 1)
		harness.Must(t, harness.Exchange(open, "still", "still"))
		harness.Must(t, harness.Exchange(dialFrom(t, "127.0.0.2", other), "hi", "hi"))
		harness.ExpectLines(t, server.Operate("top"), `^127.0.0.2 .* at \S+`+route+`, (59m\S*|1h\S*) left$`)

		expectOutput(t, server.Operate("unban", "127.0.0.0/24"), "^Unbanned 127.0.0.0/24.\n$")
		expectServed(t, server, "127.0.0.2", "", 1, 1)
		if entries := server.Logs("ban"); len(server.Logs(`"level":"warn"`, "127.0.0.2")) != 1 {
			t.Errorf("want one warning, and got %v", entries)
		}
	}
}

func TestBanForSparesALoadBalancerAndUDP(t *testing.T) {
	t.Parallel()
	const options = "max_connection_rate_per_ip 1/h 1\nban_for 1h\n"
	for _, config := range []string{options + "proxy_protocol\necho", "proxy_protocol\nlimit {\n" + options + "}\necho"} {
		server := harness.Serve(t, config)
		expectServed(t, server, "127.0.0.1", "PROXY UNKNOWN\r\n", 3, 1)
		expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("192.0.2.1"), 2, 1)
		harness.ExpectLines(t, server.Operate("top"), `^192.0.2.1 .* left$`, `^127.0.0.1 .* B *$`)
	}

	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s udp/%[1]s {\nlimit {\n%s}\necho\n}", address, options))
	harness.DialUDP(t, address).AskUntil("hi", "hi")
	harness.DialUDP(t, address).Send("too many")
	caddy.WaitLog("the client has reached max_connection_rate_per_ip")
	harness.Must(t, harness.Visit(address, nil, "hi", "hi"))
}

func TestRouteLimitCountsAConnectionThatWentOnToTheSites(t *testing.T) {
	t.Parallel()
	server := harness.Wrapper.Serve(t, "limit {\nmax_connections_per_ip 1\n}")
	const request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
	first := server.Dial()
	first.Send(request)
	answer, err := http.ReadResponse(bufio.NewReader(first), nil)
	harness.Must(t, err)
	answer.Body.Close()
	if server.Visit(request, "HTTP/1.1 ") == nil {
		t.Error("a second connection was served")
	}
	first.Close()
	harness.Eventually(t, "its place to be free", func() bool { return server.Visit(request, "HTTP/1.1 ") == nil })
}

func TestLimitThatCanDoNothingIsRefused(t *testing.T) {
	t.Parallel()
	for content, advice := range map[string]string{
		"limit":                        "needs a block with an option",
		"limit {\nmax_connection 1\n}": "max_connections",
		"limit {\nban_for 1h\n}":       "add for example max_connection_rate_per_ip",
		"ban_for 1h":                   "add for example max_connection_rate_per_ip",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\n%s\necho\n}", content)), advice)
	}
}

func TestUpgradeKeepsRatesAndBansAndLimitsCoverTheOldProcess(t *testing.T) {
	t.Parallel()
	const options = "max_connections 2\nmax_connections_per_ip 1\nmax_connection_rate_per_ip 1/h 1000\n"
	const strict = "max_connection_rate_per_ip 1/h 1\nban_for 1h\n"
	own, routed, banning := &harness.Server{Addr: harness.FreeAddr(t)}, &harness.Server{Addr: harness.FreeAddr(t)}, &harness.Server{Addr: harness.FreeAddr(t)}
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%secho\n}\n%s {\nlimit {\n%[2]s}\necho\n}\n%[4]s {\n%[5]secho\n}",
		own.Addr, options, routed.Addr, banning.Addr, strict), nil)
	old := []*harness.Conn{echoFrom(t, own, "127.0.0.2", ""), echoFrom(t, routed, "127.0.0.2", "")}
	expectServed(t, banning, "127.0.0.2", "", 2, 1)
	expectServed(t, banning, "127.0.0.3", "", 1, 1)

	caddy.Upgrade(nil)
	caddy.Upgrade(nil)
	harness.ExpectLines(t, caddy.Operate("top"), `^127.0.0.2 .* left$`)
	expectServed(t, banning, "127.0.0.3", "", 1, 0)
	for i, server := range []*harness.Server{own, routed} {
		expectServed(t, server, "127.0.0.2", "", 1, 0)
		echoFrom(t, server, "127.0.0.3", "")
		expectServed(t, server, "127.0.0.4", "", 1, 0)
		old[i].Close()
		harness.Eventually(t, "its place to be free", func() bool { return servedFrom(t, server, "127.0.0.2", "", 1) == 1 })
	}
}
