//go:build linux

package udp_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	takeHeaders     = "proxy_protocol {\nudp\nallow 127.0.0.1\n}\n"
	takeFirstHeader = "proxy_protocol {\nudp first\nallow 127.0.0.1\n}\n"
)

// headerOf is what a load balancer puts in front of a client's datagram.
func headerOf(t *testing.T, client string) string {
	t.Helper()
	from, to := net.UDPAddrFromAddrPort(addrPort(client)), net.UDPAddrFromAddrPort(addrPort("198.51.100.1:53"))
	header, err := proxyproto.HeaderProxyFromAddrs(2, from, to).Format()
	harness.Must(t, err)
	return string(header)
}

// tellClient is an upstream that takes a header with each datagram, and answers with its client and the rest.
func tellClient(t *testing.T) *harness.UDPUpstream {
	return harness.AnswerUDP(t, "", func(datagram string, _ netip.AddrPort) string {
		reader := bufio.NewReader(strings.NewReader(datagram))
		header, err := proxyproto.Read(reader)
		if err != nil {
			return err.Error()
		}
		rest, _ := io.ReadAll(reader)
		return fmt.Sprint(header.SourceAddr, " ", string(rest))
	})
}

func TestEachClientOfABalancersPortHasItsOwnSession(t *testing.T) {
	t.Parallel()
	for _, before := range []string{"", "throttle {\nlatency 20ms\n}\n"} {
		upstream := tellClient(t)
		caddy, address := harness.ServeUDP(t, "%s%sproxy %s {\nproxy_protocol v2\n}", before, takeHeaders, upstream.Addr)
		balancer, want := harness.DialUDP(t, address), map[string]bool{}
		const clients = 50
		caddy.Signal(syscall.SIGSTOP) // so that they come in one batch
		for n := range 2 * clients {
			client := fmt.Sprintf("203.0.113.%d:1000", n%clients)
			balancer.Send(headerOf(t, client) + fmt.Sprint(n))
			want[fmt.Sprint(client, " ", n)] = true
		}
		caddy.Signal(syscall.SIGCONT)
		for len(want) > 0 {
			answer, _ := balancer.Receive()
			expectEqual(t, "whether "+answer+" is expected", want[answer], true)
			delete(want, answer)
		}
		caddy.WaitMetric(clients, "connections_total")
	}
}

func TestADatagramWithNoHeaderBelongsToThePeersLatestClient(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"", "responses 1"} {
		address := "udp/" + harness.FreeAddr(t)
		caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%sproxy %s {\nproxy_protocol v2\n%s\n}\n}", address, takeHeaders, tellClient(t).Addr, option), nil)
		balancer := harness.DialUDP(t, address)
		for _, client := range []string{"203.0.113.1:1000", "203.0.113.2:2000"} {
			expectEqual(t, "the answer", balancer.Ask(headerOf(t, client)+"one"), client+" one")
			expectEqual(t, "the answer", balancer.Ask("two"), client+" two")
		}
		caddy.AwaitRetired(caddy.Upgrade(nil))
		expectEqual(t, "the answer after an upgrade", balancer.Ask("three"), "203.0.113.2:2000 three")
	}
}

func TestOnlyADatagramsFirstHeaderCounts(t *testing.T) {
	t.Parallel()
	_, address := harness.ServeUDP(t, "%sproxy %s {\nproxy_protocol v2\n}", takeHeaders, tellClient(t).Addr)
	balancer, header, forged := harness.DialUDP(t, address), headerOf(t, "203.0.113.1:1000"), headerOf(t, "10.0.0.1:1")
	balancer.Send(header+forged, header+forged)
	balancer.Expect("203.0.113.1:1000 "+forged, "203.0.113.1:1000 "+forged)
}

func TestWithFirstAClientCannotClaimAnotherAddress(t *testing.T) {
	t.Parallel()
	header, forged := headerOf(t, "203.0.113.1:1000"), headerOf(t, "10.0.0.1:1")+"forged"
	for _, option := range []string{"", "responses 1"} { // which ends the session after each answer
		caddy, address := harness.ServeUDP(t, "%sproxy %s {\nproxy_protocol v2\n%s\n}", takeFirstHeader, tellClient(t).Addr, option)
		balancer := harness.DialUDP(t, address)
		caddy.Signal(syscall.SIGSTOP) // so that they come in one batch
		balancer.Send(header+forged, forged)
		caddy.Signal(syscall.SIGCONT)
		balancer.Expect("203.0.113.1:1000 "+forged, "203.0.113.1:1000 "+forged)
		for _, later := range []string{"plain", forged, "plain"} {
			expectEqual(t, "the answer", balancer.Ask(later), "203.0.113.1:1000 "+later)
		}
	}
}

func TestWithFirstAnIdlePortMayHaveAnotherClient(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "idle_timeout 500ms\n%sproxy %s {\nproxy_protocol v2\n}", takeFirstHeader, tellClient(t).Addr)
	balancer := harness.DialUDP(t, address)
	for i, client := range []string{"203.0.113.1:1000", "203.0.113.2:2000"} {
		expectEqual(t, "the answer", balancer.Ask(headerOf(t, client)+"hello"), client+" hello")
		caddy.WaitMetric(float64(i+1), "closes_total", `cause="idle_timeout"`)
	}
}

func TestRoutesAfterAHeaderSeeItsClientAndEachQuery(t *testing.T) {
	t.Parallel()
	query := dnsQuery(t, "a.test.")
	for _, handler := range []string{takeHeaders, takeFirstHeader} {
		_, address := harness.ServeUDP(t, "route {\n%s}\n%s%s", handler,
			routeTo("office", "{\nremote_ip 203.0.113.1\ndns\n}", harness.EchoUDP(t, "", "office:").Addr), routeTo("others", "dns", harness.EchoUDP(t, "", "others:").Addr))
		for client, route := range map[string]string{"203.0.113.1:1000": "office:", "203.0.113.2:1000": "others:"} {
			balancer, first := harness.DialUDP(t, address), headerOf(t, client)+query
			later := first
			if handler == takeFirstHeader {
				later = query
			}
			balancer.Send(first, later, later)
			balancer.Expect(route+query, route+query, route+query)
			expectEqual(t, "the answer", balancer.Ask(later), route+query)
		}
	}
}

func TestLimitsOnUDPCountABalancersClientsAndNotTheBalancer(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "max_connections_per_ip 1\nmax_connection_rate_per_ip 1/h\n%secho", takeHeaders)
	balancer := harness.DialUDP(t, address)
	for _, client := range []string{"203.0.113.1:1", "203.0.113.2:1", "203.0.113.3:1"} {
		expectEqual(t, "the answer", balancer.Ask(headerOf(t, client)+"hello"), "hello")
	}
	balancer.Send(headerOf(t, "203.0.113.1:2") + "too soon")
	caddy.WaitMetric(1, "closes_total", `cause="over_limit"`)
}

func TestOnUDPAHeaderIsRequiredAndOnlyFromThoseAllowed(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "%secho", takeHeaders)
	header := headerOf(t, "203.0.113.1:1")
	for i, bad := range []string{"", "hello", header[:20], "PROXY TCP4 1.2.3.4 5.6.7.8 1 2\r\n", header[:12] + "\x7f" + header[13:]} {
		harness.DialUDP(t, address).Send(bad)
		caddy.WaitMetric(float64(i+1), "closes_total", `cause="bad_input"`)
	}
	harness.ListenUDP(t, "127.0.0.2:0").SendTo(addrPort(address), header+"forged")
	caddy.WaitMetric(1, "closes_total", `cause="refused"`)

	for block, advice := range map[string]string{"udp": "udp needs allow", "allow 10.0.0.1": "write udp and allow", "udp each": "write udp, or udp first"} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("udp/:9 {\nproxy_protocol {\n%s\n}\necho\n}", block)), advice)
	}
}

func TestAHeaderIsTakenOffOnceAndNeverOnTheWayToTheSites(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "%s%[1]secho", takeHeaders)
	harness.DialUDP(t, address).Send(headerOf(t, "127.0.0.1:1") + headerOf(t, "203.0.113.1:1") + "hello")
	caddy.WaitLog("remove the second proxy_protocol")

	_, err := harness.TryStart(t, fmt.Sprintf("{\nauto_https disable_redirects\nservers {\npacket_conn_wrappers {\nioloop {\n%s}\n}\n}\n}\n"+
		"https://site.test:%d {\nbind 127.0.0.1\ntls internal\n}\n", takeHeaders, harness.FreePort(t)))
	harness.ExpectError(t, err, "takes PROXY headers off datagrams")
}

func TestWithFirstAPortKeepsItsClientThroughAnUpgradeBetweenTwoSessions(t *testing.T) {
	t.Parallel()
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%sproxy %s {\nproxy_protocol v2\nresponses 1\n}\n}", address, takeFirstHeader, tellClient(t).Addr), nil)
	balancer, forged := harness.DialUDP(t, address), headerOf(t, "10.0.0.1:1")
	balancer.Ask(headerOf(t, "203.0.113.1:1000") + "hello")
	caddy.AwaitRetired(caddy.Upgrade(nil))
	expectEqual(t, "the answer", balancer.Ask(forged), "203.0.113.1:1000 "+forged)
}
