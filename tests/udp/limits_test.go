//go:build linux

package udp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestRoomIsMadeFromAnsweredSessionsThenUnansweredAndNeverFromActiveOnes(t *testing.T) {
	t.Parallel()
	// Each port of a range is on one loop, and these are on different ones.
	first, upstream := harness.FreePorts(t, 4), harness.ListenUDP(t, "")
	caddy := harness.Start(t, harness.Appf("loops 4\nudp/127.0.0.1:%d-%d {\nlog\nmax_connections 3\nproxy %s\n}", first, first+3, upstream.Addr))
	open := func(port int, answered bool) *harness.UDP {
		client := harness.DialUDP(t, fmt.Sprint("127.0.0.1:", first+port))
		client.Send("query")
		if from := upstream.Expect("query"); answered {
			upstream.SendTo(from, "answer")
			client.Expect("answer")
		}
		return client
	}
	expectEvicted := func(client *harness.UDP) {
		caddy.WaitLog("handled connection", "evicted", `"remote_port":`+harness.Port(client.Addr))
	}

	unanswered, older := open(0, false), open(1, true)
	newer := open(1, true)
	stay := []*harness.UDP{open(2, false)}
	expectEvicted(older)
	stay = append(stay, open(3, false))
	expectEvicted(newer)
	stay = append(stay, open(0, false))
	expectEvicted(unanswered)

	waitUntilTheyCanBeEstablished()
	for _, client := range stay {
		client.Send("again")
		upstream.Expect("again")
	}
	harness.DialUDP(t, fmt.Sprint("127.0.0.1:", first)).Send("no room")
	caddy.WaitMetric(1, dropped, `reason="over_limit"`)
	caddy.WaitMetric(3, "connections_open")
	caddy.WaitMetric(3, "closes_total", `cause="evicted"`)
}

func TestOneShotSessionsLeaveRoomForTCPAndForALongLivedSession(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"descriptors", "max_connections"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			upstream, option := tellSource(t, "a"), "max_connections 20"
			harness.ListenOn(t, upstream.Addr, nil, harness.Echo)
			if limit == "descriptors" {
				option = ""
			}
			address := harness.FreeAddr(t)
			caddy := harness.Start(t, harness.Appf("%s udp/%[1]s {\n%s\nproxy %s\n}", address, option, upstream.Addr))
			caddy.LimitDescriptors(200)
			longLived := harness.DialUDP(t, address)
			establish(longLived)
			source := longLived.Ask("where")

			for range 1000 {
				client := harness.DialUDP(t, address)
				client.Send("A", "AAAA")
				client.Receive()
				client.Receive()
				client.Close()
			}
			for range 15 {
				harness.Must(t, harness.Exchange(harness.Dial(t, address), "tcp", "tcp"))
			}
			expectEqual(t, "the long-lived session's source", longLived.Ask("where"), source)
			expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
		})
	}
}

func TestSessionsLeaveEphemeralPortsToOthers(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		setEphemeralPorts(t, "40000 40099")
		silent := harness.ListenUDP(t, "127.0.0.1:5300")
		harness.EchoUDP(t, "127.0.0.1:5301", "")
		caddy := harness.Start(t, harness.Appf("udp/127.0.0.1:53 {\nproxy %s\n}\nudp/127.0.0.1:54 {\nproxy 127.0.0.1:5301\n}", silent.Addr))
		for port := 1000; port < 1300; port++ {
			client := harness.ListenUDP(t, fmt.Sprint("127.0.0.1:", port))
			client.SendTo(addrPort("127.0.0.1:54"), "answered")
			client.Expect("answered")
		}
		for port := 2000; port < 2300; port++ {
			harness.ListenUDP(t, fmt.Sprint("127.0.0.1:", port)).SendTo(addrPort("127.0.0.1:53"), "never answered")
		}
		caddy.WaitMetric(600, "connections_total")
		for range 5 {
			harness.DialUDP(t, silent.Addr) // as a resolver would
		}
	})
}

func TestAShortageOfDescriptorsEvictsOnlySessionsThatHaveOne(t *testing.T) {
	t.Parallel()
	echo, proxy := "udp/"+harness.FreeAddr(t), "udp/"+harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nname echo\necho\n}\n%s {\nproxy %s\n}", echo, proxy, harness.EchoUDP(t, "", "").Addr))
	caddy.LimitDescriptors(200)
	for range 100 {
		harness.DialUDP(t, echo).Ask("hello")
	}
	for range 200 {
		client := harness.DialUDP(t, proxy)
		client.Send("query")
		harness.Eventually(t, "the query to be answered or dropped", func() bool {
			_, _, err := client.Within(harness.Patience / 600)
			return err == nil || caddy.Metric(dropped) > 0
		})
		client.Close()
	}
	expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
	expectEqual(t, "the number of echo's evictions", caddy.Metric("closes_total", `server="echo"`, `cause="evicted"`), 0)
	caddy.WaitMetric(100, "connections_total", `server="echo"`)
}

func TestAThrottledFloodKeepsNoOtherSessionFromTimingOut(t *testing.T) {
	t.Parallel()
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nidle_timeout 2s\nthrottle {\nread_bytes_per_second 1\nread_burst_size 1000\n}\necho\n}", address))
	flooder, large := harness.DialUDP(t, address), strings.Repeat("x", 1000)
	flooder.Ask(large)
	harness.DialUDP(t, address).Ask("once")
	harness.Eventually(t, "the other to time out", func() bool {
		flooder.Send(large)
		return caddy.Metric("closes_total", `cause="idle_timeout"`) > 0
	})
}

func TestASessionThatSendsDuringASlowLookupKeepsNoOtherFromTimingOut(t *testing.T) {
	t.Parallel()
	lookup, _ := slowLookup(t)
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nlog\nidle_timeout 1s\n%s\necho\n}", address, strings.Replace(lookup, "1m", "1h", 1)))
	waiting, other := harness.DialUDP(t, address), harness.DialUDP(t, address)
	waiting.Send("first")
	other.Send("once")
	harness.Eventually(t, "the other to time out", func() bool {
		waiting.Send("")
		return len(caddy.Logs("idle_timeout", `"remote_port":`+harness.Port(other.Addr))) > 0
	})
}
