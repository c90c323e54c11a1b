//go:build linux

package udp_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAWildcardSocketAnswersFromTheAddressThatWasAsked(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "addr add fd00::1/128 dev lo nodad", "addr add fd00::2/128 dev lo nodad", "addr add fe80::1/64 dev lo nodad")
		harness.EchoUDP(t, "127.0.0.1:5300", "")
		caddy := harness.Start(t, harness.Appf("udp/:53 udp4/:54 udp6/:55 {\nproxy 127.0.0.1:5300\n}"))
		sessions := 0
		for from, targets := range map[string][]string{
			"127.0.0.1:0":    {"127.0.0.1:53", "127.0.0.2:53", "127.0.0.3:53", "127.0.0.2:54", "127.0.0.3:54"},
			"[::1]:0":        {"[::1]:53", "[fd00::1]:53", "[fd00::2]:53", "[fd00::1]:55", "[fd00::2]:55"},
			"[fe80::1%lo]:0": {"[fe80::1%lo]:53"},
		} {
			client := harness.ListenUDP(t, from)
			for _, target := range targets {
				client.SendTo(addrPort(target), "one", "two", "six")
				expectEqual(t, "the answers' source", client.Expect("one", "two", "six"), addrPort(target))
				sessions++
			}
		}
		caddy.WaitMetric(float64(sessions), "connections_total")

		client := harness.ListenUDP(t, "127.0.0.1:0")
		client.SendTo(addrPort("127.255.255.255:53"), "broadcast")
		expectEqual(t, "the source of a broadcast's answer", client.Expect("broadcast"), addrPort("127.0.0.1:53"))
	})
}

func TestDatagramsOverThePathsMTUAreNotLostToOffload(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "link set lo mtu 1280")
		upstream := harness.ListenUDP(t, "127.0.0.1:5300")
		caddy := harness.Start(t, harness.Appf("udp/:53 {\nproxy %s\n}", upstream.Addr))
		var burst []string
		for i, size := range slices.Concat(slices.Repeat([]int{1400}, 8), slices.Repeat([]int{1200}, 8), []int{3000, 3000, 9}) {
			burst = append(burst, strings.Repeat(string(rune('a'+i)), size))
		}
		// While it is stopped a burst piles up, so that it is read and sent in one turn.
		inOneTurn := func(send func()) {
			caddy.Signal(syscall.SIGSTOP)
			send()
			caddy.Signal(syscall.SIGCONT)
		}
		for _, address := range []string{"127.0.0.1:53", "[::1]:53"} {
			client := harness.DialUDP(t, address)
			for range 2 {
				inOneTurn(func() { client.Send(burst...) })
				from := upstream.Expect(burst...)
				inOneTurn(func() { upstream.SendTo(from, burst...) })
				client.Expect(burst...)
			}
		}
		expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
	})
}

func TestASessionNeverTalksToItselfOnADeadUpstreamsPort(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		setEphemeralPorts(t, "40000 40003")
		harness.EchoUDP(t, "127.0.0.1:5300", "upstream:")
		harness.Start(t, harness.Appf("udp/127.0.0.1:53 {\nproxy 127.0.0.1:40001 127.0.0.1:5300 {\nlb_policy first\nfail_duration 1ms\nresponses 1\n}\n}"))
		client := harness.ListenUDP(t, "127.0.0.1:1000")
		for range 100 {
			client.SendTo(addrPort("127.0.0.1:53"), "hello")
			client.Expect("upstream:hello")
		}
	})
}

func TestTransparentSendsFromTheClientsAddress(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		upstream := tellSource(t, "a")
		_, address := harness.ServeUDP(t, "proxy %s {\ntransparent\n}", upstream.Addr)
		client := harness.ListenUDP(t, "127.0.0.7:0")
		client.SendTo(addrPort(address), "hello")
		if answer, _ := client.Receive(); !strings.HasPrefix(answer, "a 127.0.0.7:") {
			t.Errorf("the upstream saw %q", answer)
		}
	})
}

func TestASessionLeavesAHostThatIsDown(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "link add near type veth peer name far", "addr add 10.9.0.1/24 dev near", "link set near up", "link set far up",
			"ntable change name arp_cache dev near retrans 20")
		harness.EchoUDP(t, "127.0.0.1:5300", "alive:")
		caddy, address := harness.ServeUDP(t, "proxy 10.9.0.2:53 127.0.0.1:5300 {\nlb_policy first\n}")
		expectEqual(t, "the answer", harness.DialUDP(t, address).Ask("x"), "alive:x")
		caddy.WaitLog("10.9.0.2:53 is failing", "no route to host")
	})
}
