//go:build linux

package limits_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func expectOutput(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("got %q, want %s", got, pattern)
	}
}

func echoFrom(t *testing.T, server *harness.Server, ip, header string) *harness.Conn {
	t.Helper()
	client := dialFrom(t, ip, server.Addr)
	harness.Must(t, harness.Exchange(client, header+"hi", "hi"))
	return client
}

func TestBanClosesARangesConnectionsAndRefusesNewOnesThroughReloads(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.Wrapper} {
		server := transport.Serve(t, "echo")
		banned, bystander := echoFrom(t, server, "127.0.1.2", ""), echoFrom(t, server, "127.0.0.2", "")
		expectOutput(t, server.Operate("ban", "127.0.1.7/24"), `^Banned 127.0.1.0/24, and closed 1 connection.\n`)
		banned.ExpectReset()
		harness.Must(t, harness.Exchange(bystander, "still", "still"))

		server.Reload(server.Config("echo"))
		expectServed(t, server, "127.0.1.3", "", 3, 0)
		server.WaitMetric(4, "closes_total", `cause="banned"`)
		expectOutput(t, server.Operate("bans"), `(?m)^127.0.1.0/24 +\d+s +-$`)

		_, err := server.Run("ioloop", "unban", "127.0.1.3")
		harness.ExpectError(t, err, "it is within 127.0.1.0/24")
		server.Operate("ban", "127.0.2.1")
		_, err = server.Run("ioloop", "unban", "127.0.2.1", "127.0.2.2")
		harness.ExpectError(t, err, "unbanned 127.0.2.1, but 127.0.2.2 is not banned")
		server.Operate("unban", "127.0.1.0/24")
		expectServed(t, server, "127.0.1.3", "", 1, 1)
		expectOutput(t, server.Operate("bans"), `^No bans.\n$`)
	}
}

func TestBanEndsInItsTime(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	server.Operate("ban", "127.0.0.2,", "127.0.0.3", "--for", "1h")
	server.Operate("ban", "127.0.0.2", "--for", "200ms")
	harness.Eventually(t, "the short ban to end", func() bool { return servedFrom(t, server, "127.0.0.2", "", 1) == 1 })
	expectServed(t, server, "127.0.0.3", "", 1, 0)
}

func TestBanReachesAClientBehindAProxyHeader(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.Wrapper} {
		server := transport.Serve(t, "proxy_protocol\necho")
		open := echoFrom(t, server, "127.0.0.1", harness.ProxyHeaderFrom("2001:db8::1"))
		server.Operate("ban", "2001:db8::/32")
		open.ExpectReset()
		expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("2001:db8:1::1"), 1, 0)
		expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("192.0.2.1"), 1, 1)
	}
}

func TestBanCoversTheSitesBehindAWrapperAndNamesTheOthers(t *testing.T) {
	t.Parallel()
	server, other := harness.Wrapper.Serve(t, ""), harness.FreeAddr(t)
	server.Reload(server.Config("@ssh ssh\nroute @ssh {\necho\n}") + fmt.Sprintf("http://:%s {\nbind 127.0.0.1\n}\n", harness.Port(other)))
	const request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	browser := server.Dial()
	harness.Must(t, harness.Exchange(browser, request, "HTTP/1.1 200"))

	expectOutput(t, server.Operate("ban", "127.0.0.1"), `closed 1 connection.\nBans do not cover Caddy's sites on `+other+`, where`)
	if rest := browser.ReceiveAll(); !strings.HasSuffix(rest, "caddy") {
		t.Errorf("got %q", rest)
	}
	if server.Visit(request, "HTTP/1.1 200") == nil {
		t.Error("the site served a banned client")
	}
}

func TestTopShowsAClientWhoseConnectionsHaveAllClosed(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connection_rate_per_ip 20/h\necho")
	expectServed(t, server, "127.0.0.2", "", 30, 20)
	server.WaitMetric(0, "connections_open")
	large := strings.Repeat("x", 10<<10)
	harness.Must(t, harness.Exchange(echoFrom(t, server, "127.0.0.3", ""), large, large))
	for range 3 {
		echoFrom(t, server, "127.0.0.4", "")
	}
	expectOutput(t, server.Operate("top", "--limit", "1"), `^CLIENT +OPEN +NEW +REFUSED +BYTES +BANNED\n`+
		`127.0.0.2 +0 +30 +10 +80 B\n127.0.0.4 +3 +3 +0 +12 B\n127.0.0.3 +1 +1 +0 +20 KiB\n$`)
}

func TestConnectionsAreSortedAndClosedByClientOrUpstream(t *testing.T) {
	t.Parallel()
	first, second := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	server := harness.Serve(t, fmt.Sprintf("@a remote_ip 127.0.0.2\nroute @a {\nproxy %s\n}\nproxy %s", first.Addr, second.Addr))
	a, b, c := echoFrom(t, server, "127.0.0.2", ""), echoFrom(t, server, "127.0.0.3", ""), echoFrom(t, server, "127.0.1.4", "")
	harness.Must(t, harness.Exchange(b, "more", "more"))
	expectOutput(t, server.Operate("connections", "--sort", "bytes", "--limit", "1"), `\n *\d+ +127.0.0.3:.*\n1 of 3`)
	expectOutput(t, server.Operate("connections", "--sort", "age", "--limit", "1"), `\n *\d+ +127.0.0.2:`)

	_, err := server.Run("ioloop", "close")
	harness.ExpectError(t, err, "--client")
	if status, _ := server.Admin("DELETE", "/ioloop/connections", ""); status != 400 {
		t.Errorf("closing with no filter answered %d", status)
	}
	for _, flag := range []string{"--server-name", "--upstream"} {
		_, err = server.Run("ioloop", "close", flag, "") // as from a shell's variable that is not set
		harness.ExpectError(t, err, "is empty")
	}
	expectOutput(t, server.Operate("close", "--upstream", first.Addr), `^Closed 1 connection.\n$`)
	a.ExpectReset()
	expectOutput(t, server.Operate("close", "--client", "127.0.0.0/24"), `^Closed 1 connection.\n$`)
	b.ExpectReset()
	harness.Must(t, harness.Exchange(c, "still", "still"))
}
