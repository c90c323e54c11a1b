//go:build linux

package udp_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestDatagramsOfEverySizeCrossUnchangedAndOnlyFromTheUpstream(t *testing.T) {
	t.Parallel()
	upstream, stranger := harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	_, address := harness.ServeUDP(t, "proxy udp/%s", upstream.Addr)
	client := harness.DialUDP(t, address)
	var datagrams []string
	for i, size := range []int{0, 65507, 1200, 1200, 1200, 7, 1200, 0, 0, 1201, 1} {
		datagrams = append(datagrams, strings.Repeat(string(rune('a'+i)), size))
	}
	client.Send(datagrams...)
	from := upstream.Expect(datagrams...)
	stranger.SendTo(from, "forged")
	upstream.SendTo(from, datagrams...)
	client.Expect(datagrams...)
}

func TestAnUpstreamMayBeAName(t *testing.T) {
	t.Parallel()
	upstream := harness.EchoUDP(t, "", "")
	for _, dial := range []string{"localhost:" + harness.Port(upstream.Addr), "{l4.conn.remote_ip}:" + harness.Port(upstream.Addr) + " {\nallow_hosts 127.0.0.1\n}"} {
		_, address := harness.ServeUDP(t, "proxy %s", dial)
		client := harness.DialUDP(t, address)
		client.Send("one", "two")
		client.Expect("one", "two")
	}
}

func TestARefusedFirstDatagramGoesToTheNextUpstream(t *testing.T) {
	t.Parallel()
	dead, alive := harness.FreeAddr(t), harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\nfail_duration 500ms\n}", dead, alive.Addr)
	client := harness.DialUDP(t, address)
	client.Send("")
	from := alive.Expect("")
	client.Send("two")
	expectEqual(t, "the source", alive.Expect("two"), from)
	harness.ExpectLines(t, caddy.Operate("status"), dead+` +FAILING .*refused`)

	// A trial session finds that it is back.
	harness.EchoUDP(t, dead, "back:")
	harness.Eventually(t, "the first upstream to be used again", func() bool {
		trial := harness.DialUDP(t, address)
		defer trial.Close()
		trial.Send("x")
		answer, _, _ := trial.Within(harness.Patience / 1000)
		return answer == "back:x"
	})
	expectEqual(t, "the next answer", harness.DialUDP(t, address).Ask("y"), "back:y")
}

func TestWithEveryUpstreamDeadASessionEndsAndTheNextTriesAgain(t *testing.T) {
	t.Parallel()
	dead := harness.FreeAddr(t)
	caddy, address := harness.ServeUDP(t, "proxy %s %s", dead, harness.FreeAddr(t))
	client := harness.DialUDP(t, address)
	client.Send("lost")
	caddy.WaitMetric(1, "closes_total", `cause="upstream_unavailable"`)
	caddy.WaitMetric(1, dropped, `reason="undelivered"`)
	harness.EchoUDP(t, dead, "")
	expectEqual(t, "the answer", client.Ask("found"), "found")
}

func TestAnEstablishedSessionOutlivesAStaleRefusalAndLeavesADeadUpstream(t *testing.T) {
	t.Parallel()
	first := harness.ListenUDP(t, "")
	second := harness.EchoUDP(t, "", "second:")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\n}", first.Addr, second.Addr)
	client := harness.DialUDP(t, address)
	client.Send("hello")
	source := first.Expect("hello")
	first.SendTo(source, "welcome")
	client.Expect("welcome")

	first.Close() // a restart
	client.Send("refused")
	caddy.WaitMetric(float64(len("hellorefused")), "bytes_total", `direction="in"`)
	first = harness.ListenUDP(t, first.Addr)
	client.Send("one", "two")
	expectEqual(t, "the source", first.Expect("one", "two"), source)
	first.SendTo(source, "still here")
	client.Expect("still here")

	first.Close()
	client.AskUntil("anybody", "second:anybody")
}

func TestChecksTakeASilentUpstreamOutAndItsSessionsMove(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	first := harness.AnswerUDP(t, "", func(datagram string, _ netip.AddrPort) string {
		if broken.Load() {
			return "error"
		}
		return "first:" + datagram
	})
	silent, last := harness.ListenUDP(t, ""), harness.EchoUDP(t, "", "last:")
	caddy, address := harness.ServeUDP(t, `proxy %s %s %s {
		lb_policy first
		health_interval 100ms
		health_timeout 1s
		health_send ping
		health_expect :ping$
	}`, first.Addr, silent.Addr, last.Addr)
	client := harness.DialUDP(t, address)
	client.AskUntil("x", "first:x")
	silent.Expect("ping")
	broken.Store(true)
	harness.Eventually(t, "two upstreams to be down", func() bool { return strings.Contains(caddy.Operate("status"), "2 of 3 upstreams down") })
	expectEqual(t, "a new session's answer", harness.DialUDP(t, address).Ask("y"), "last:y")
	first.Close()
	harness.ListenUDP(t, first.Addr) // now it neither answers nor refuses
	client.AskUntil("x", "last:x")
}

func TestASessionLeavesASilentUpstreamByACheckThatAReloadHasChanged(t *testing.T) {
	t.Parallel()
	first, last, address := harness.EchoUDP(t, "", "first:"), harness.EchoUDP(t, "", "last:"), "udp/"+harness.FreeAddr(t)
	config := func(ping, timeout string) string {
		return harness.Appf("%s {\nproxy %s %s {\nlb_policy first\nhealth_interval 100ms\nhealth_timeout %s\nhealth_send %s\nhealth_expect %[5]s\n}\n}",
			address, first.Addr, last.Addr, timeout, ping)
	}
	caddy, client := harness.Start(t, config("ping", "10m")), harness.DialUDP(t, address)
	client.AskUntil("x", "first:x")
	caddy.Reload(config("hello", "200ms"))
	first.Close()
	harness.ListenUDP(t, first.Addr)
	client.AskUntil("x", "last:x")
}

func TestAHealthPortOfAUDPUpstreamIsTCP(t *testing.T) {
	t.Parallel()
	port := harness.FreePort(t)
	first, second := harness.EchoUDP(t, fmt.Sprint("127.0.0.1:", port), "first:"), harness.EchoUDP(t, fmt.Sprint("127.0.0.2:", port), "second:")
	check := harness.ListenOn(t, fmt.Sprint("127.0.0.2:", harness.FreePort(t)), nil, func(net.Conn) {})
	_, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\nhealth_interval 1s\nhealth_port %s\n}", first.Addr, second.Addr, harness.Port(check.Addr))
	expectEqual(t, "the answer", harness.DialUDP(t, address).Ask("x"), "second:x")
	expectEqual(t, "what the unchecked upstream got", first.Received.Load(), 0)
}

func TestADrainedUpstreamKeepsItsSessionsAndGetsNoNewOnes(t *testing.T) {
	t.Parallel()
	a, b := harness.EchoUDP(t, "", "a"), harness.EchoUDP(t, "", "b")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy round_robin\n}", a.Addr, b.Addr)
	clients := map[string]*harness.UDP{}
	for range 2 {
		client := harness.DialUDP(t, address)
		clients[client.Ask("")] = client
	}
	expectEqual(t, "the number of upstreams in use", len(clients), 2)
	caddy.Operate("drain", a.Addr)
	for range 4 {
		expectEqual(t, "a new session's upstream", harness.DialUDP(t, address).Ask(""), "b")
	}
	expectEqual(t, "the old session's upstream", clients["a"].Ask(""), "a")
}

func TestResponsesEndsASessionOnceEachDatagramIsAnswered(t *testing.T) {
	t.Parallel()
	upstream := harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "proxy %s {\nresponses 2\n}", upstream.Addr)
	before, client := caddy.Descriptors(), harness.DialUDP(t, address)
	client.Send("A", "AAAA")
	from := upstream.Expect("A", "AAAA")
	upstream.SendTo(from, "1", "2", "3")
	client.Expect("1", "2", "3")
	expectEqual(t, "the number of sessions", caddy.Metric("connections_open"), 1)
	upstream.SendTo(from, "4")
	client.Expect("4")
	caddy.WaitMetric(1, "closes_total", `cause="done"`)
	harness.Eventually(t, "its socket to be closed", func() bool { return caddy.Descriptors() <= before })
}

func TestResponsesZeroExpectsNoReplyAndStillFailsOver(t *testing.T) {
	t.Parallel()
	upstream := harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\nresponses 0\n}", harness.FreeAddr(t), upstream.Addr)
	harness.DialUDP(t, address).Send("a log line")
	upstream.Expect("a log line")
	caddy.WaitMetric(1, "closes_total", `cause="done"`)
}

func TestAProxyHeaderIsInFrontOfEveryDatagramOrOfTheFirst(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"v2", "v2 first"} {
		upstream := harness.ListenUDP(t, "")
		_, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\nproxy_protocol %s\n}", harness.FreeAddr(t), upstream.Addr, option)
		client := harness.DialUDP(t, address)
		for i, payload := range []string{"one", "", "three"} {
			client.Send(payload)
			datagram, _ := upstream.Receive()
			if i == 0 || option == "v2" {
				reader := bufio.NewReader(strings.NewReader(datagram))
				header, err := proxyproto.Read(reader)
				harness.Must(t, err)
				expectEqual(t, "the header", fmt.Sprint(header.TransportProtocol == proxyproto.UDPv4, header.SourceAddr, header.DestinationAddr),
					fmt.Sprint(true, addrPort(client.Addr), addrPort(address)))
				rest, _ := io.ReadAll(reader)
				datagram = string(rest)
			}
			expectEqual(t, "the payload", datagram, payload)
		}
	}
}

func TestAProxyDoesNotSendToItsOwnPort(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "proxy 127.0.0.1:{l4.conn.local_port}")
	harness.DialUDP(t, address).Send("round and round")
	caddy.WaitMetric(1, "closes_total")
	expectEqual(t, "the number of sessions", caddy.Metric("connections_total"), 1)
}

func TestAFloodsDropsAreCountedAndTheLogNamesTheSysctl(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "echo")
	flooder, large := harness.DialUDP(t, address), strings.Repeat("x", 60_000)
	const sent = 400
	caddy.Signal(syscall.SIGSTOP)
	for range sent {
		flooder.Send(large)
	}
	caddy.Signal(syscall.SIGCONT)
	harness.Eventually(t, "each datagram to be read or counted", func() bool {
		return caddy.Metric("bytes_total", `direction="in"`)/60_000+caddy.Metric(dropped, `reason="receive_buffer"`) == sent
	})
	expectEqual(t, "the warning's level", caddy.WaitLog("net.core.rmem_max").Text("level"), "warn")
	expectEqual(t, "another client's answer", harness.DialUDP(t, address).Ask("hello"), "hello")
}
