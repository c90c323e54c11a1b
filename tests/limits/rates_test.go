//go:build linux

package limits_test

import (
	"net"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// dialFrom connects from another loopback address. It returns nil if a reset overtakes the connect.
func dialFrom(t *testing.T, ip, address string) *harness.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}, Timeout: harness.Patience}
	conn, err := dialer.Dial("tcp", address)
	if err != nil {
		return nil
	}
	return harness.Wrap(t, conn)
}

// servedFrom returns how many of n visits from an address get their echo.
func servedFrom(t *testing.T, server *harness.Server, ip, header string, n int) (served int) {
	for range n {
		if client := dialFrom(t, ip, server.Addr); client != nil {
			if harness.Exchange(client, header+"hi", "hi") == nil {
				served++
			}
			client.Close()
		}
	}
	return served
}

func expectServed(t *testing.T, server *harness.Server, ip, header string, visits, want int) {
	t.Helper()
	if got := servedFrom(t, server, ip, header, visits); got != want {
		t.Errorf("%d of %d visits from %s %q were served, want %d", got, visits, ip, header, want)
	}
}

func TestFloodFromOneAddressUsesNoneOfTheOthersAllowance(t *testing.T) {
	t.Parallel()
	for _, transport := range []harness.Transport{harness.TCP, harness.Wrapper} {
		const limits = "max_connection_rate 12/h\nmax_connection_rate_per_ip 1/h 5\necho"
		server := transport.Serve(t, limits)
		expectServed(t, server, "127.0.0.2", "", 50, 5)
		server.WaitLog(`"level":"warn"`, "max_connection_rate_per_ip", "127.0.0.2")
		expectServed(t, server, "127.0.0.3", "", 5, 5)

		server.Reload(harness.WithGlobalOptions("ioloop {\nloops 3\n}", server.Config(limits)))
		expectServed(t, server, "127.0.0.2", "", 1, 0)
		expectServed(t, server, "127.0.0.4", "", 5, 2)
		server.WaitMetric(49, "closes_total", `cause="over_limit"`)
		server.WaitMetric(61, "connections_total")

		server.Reload(server.Config("max_connection_rate off\necho"))
		expectServed(t, server, "127.0.0.2", "", 10, 10)
	}
}

func TestLimitedClientIsServedAgainInTime(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connection_rate_per_ip 10/s 1\necho")
	began, served := time.Now(), 0
	harness.Eventually(t, "four visits to be served", func() bool {
		served += servedFrom(t, server, "127.0.0.1", "", 1)
		return served == 4
	})
	if took := time.Since(began); took < 300*time.Millisecond {
		t.Errorf("four were served in %v", took)
	}
}

func TestRatesApplyToTheClientThatAProxyHeaderNames(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connection_rate 7/h\nmax_connection_rate_per_ip 3/h\nproxy_protocol\necho")
	expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("192.0.2.1"), 10, 3)
	expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("2001:db8::1"), 2, 2)
	expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("2001:db8::2"), 2, 1)
	expectServed(t, server, "127.0.0.1", harness.ProxyHeaderFrom("192.0.2.2"), 3, 1)
}

func TestWrappersRatesLeaveTheSitesClientsAlone(t *testing.T) {
	t.Parallel()
	server := harness.Wrapper.Serve(t, "max_connection_rate 1/h\n@ssh ssh\nroute @ssh {\necho\n}")
	for range 3 {
		harness.Must(t, server.Visit("GET / HTTP/1.0\r\n\r\n", "HTTP/1.0 200"))
	}
	harness.Must(t, server.Visit("SSH-", "SSH-"))
}

func TestRateThatCannotBeReadIsRefused(t *testing.T) {
	t.Parallel()
	for option, advice := range map[string]string{
		"max_connection_rate 100":                "write a whole number and /s, /m or /h",
		"max_connection_rate 0.5/s":              "write a whole number and /s, /m or /h",
		"max_connection_rate_per_ip 10/s burst":  `the burst "burst" is not a whole number`,
		"max_connection_rate_per_ip 1/h 9999999": "write a smaller one",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\n%s\necho\n}", option)), advice)
	}
}

func TestRatesAndBansCoverUDPSessions(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "max_connection_rate_per_ip 2/h\necho")
	first, second := harness.DialUDP(t, address), harness.DialUDP(t, address)
	for _, client := range []*harness.UDP{first, second, first, second} { // only a new session counts
		client.Send("hi")
		client.Expect("hi")
	}
	harness.DialUDP(t, address).Send("one too many")
	caddy.WaitMetric(1, "closes_total", `cause="over_limit"`)
	caddy.WaitMetric(1, "datagrams_dropped_total", `reason="over_limit"`)

	expectOutput(t, caddy.Operate("ban", "127.0.0.1"), "closed 2 connections")
	first.Send("banned")
	caddy.WaitMetric(3, "closes_total", `cause="banned"`)
	expectOutput(t, caddy.Operate("top"), `127.0.0.1 +0 +4 +2 +16 B`)
}
