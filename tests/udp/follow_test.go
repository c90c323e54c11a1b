//go:build linux

package udp_test

import (
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// sendUntilItReaches repeats a datagram until an upstream has had one.
func sendUntilItReaches(t *testing.T, client, upstream *harness.UDP) {
	t.Helper()
	harness.Eventually(t, "the sender to move to "+upstream.Addr, func() bool {
		client.Send("steady")
		_, _, err := upstream.Within(20 * time.Millisecond)
		return err == nil
	})
}

func TestAOneWaySenderLeavesAnUpstreamThatIsDrainedOrRemoved(t *testing.T) {
	t.Parallel()
	a, b, c := harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	address := "udp/" + harness.FreeAddr(t)
	config := func(upstreams ...string) string {
		return harness.Appf("%s {\nproxy %s {\nlb_policy first\nresponses 0\n}\n}", address, strings.Join(upstreams, " "))
	}
	caddy, client := harness.Start(t, config(a.Addr, b.Addr)), harness.DialUDP(t, address)
	sendUntilItReaches(t, client, a)
	stop := keepSending(client) // or the session would end for being idle
	defer stop()
	caddy.Operate("drain", a.Addr)
	sendUntilItReaches(t, client, b)
	caddy.Reload(config(c.Addr))
	sendUntilItReaches(t, client, c)
	if left := caddy.Metric("closes_total", `cause="upstream_unavailable"`); left != 2 {
		t.Errorf("%v sessions have left their upstream, not 2", left)
	}
}

func keepSending(client *harness.UDP) (stop func()) {
	done, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for ticks := time.Tick(20 * time.Millisecond); ; client.Write([]byte("steady")) {
			select {
			case <-done:
				return
			case <-ticks:
			}
		}
	}()
	return func() { close(done); <-ended }
}

func TestAnUpstreamThatNeverAnswersIsFailingWhereRepliesAreExpected(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][2]string{
		"after dial_timeout":   {"", "dial_timeout 200ms"},
		"by the session's end": {"idle_timeout 200ms", "dial_timeout 1h"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			silent, alive := harness.ListenUDP(t, ""), harness.EchoUDP(t, "", "")
			caddy, address := harness.ServeUDP(t, "%s\nproxy %s %s {\nlb_policy first\nresponses 1\nfail_duration 1h\n%s\n}", options[0], silent.Addr, alive.Addr, options[1])
			client := harness.DialUDP(t, address)
			client.Send("lost")
			silent.Expect("lost")
			caddy.WaitLog(silent.Addr+" is failing", "no reply")
			client.AskUntil("again", "again")
			harness.DialUDP(t, address).AskUntil("query", "query")
		})
	}
}

func TestASteadySenderFindsThatItsUpstreamHasFallenSilent(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"", "requests 1", "requests 1\nmax_fails 2"} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			dying, alive := harness.ListenUDP(t, ""), harness.EchoUDP(t, "", "")
			caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\nresponses 1\nfail_duration 1h\ndial_timeout 1s\n%s\n}", dying.Addr, alive.Addr, options)
			steady, other := harness.DialUDP(t, address), harness.DialUDP(t, address)
			steady.Send("ignored")
			other.Send("query")
			for range 2 {
				if datagram, from := dying.Receive(); datagram == "query" {
					dying.SendTo(from, "the last answer")
				}
			}
			other.Expect("the last answer")
			steady.AskUntil("again", "again")
			caddy.WaitLog(dying.Addr+" is failing", "no reply")
		})
	}
}

func TestSilenceIsNoFailureWhileOthersAreAnsweredOrNoReplyIsExpected(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"responses 1", "responses 0", ""} {
		upstream := harness.ListenUDP(t, "")
		caddy, address := harness.ServeUDP(t, "idle_timeout 2s\nproxy %s {\n%s\n}", upstream.Addr, option)
		harness.DialUDP(t, address).Send("ignored")
		upstream.Expect("ignored")
		if option == "responses 1" {
			other := harness.DialUDP(t, address)
			other.Send("query")
			upstream.SendTo(upstream.Expect("query"), "answer")
			other.Expect("answer")
		}
		caddy.WaitMetric(0, "connections_open")
		harness.ExpectLines(t, caddy.Operate("status"), upstream.Addr+` +up `)
	}
}

func TestRequestsSpreadsOneSenderWithOneSocketForEachUpstream(t *testing.T) {
	t.Parallel()
	for _, each := range []int{1, 3} {
		collectors := []*harness.UDP{harness.ListenUDP(t, ""), harness.ListenUDP(t, "")}
		caddy, address := harness.ServeUDP(t, "proxy {\nupstream %s {\nmax_connections 1\n}\nupstream %s {\nmax_connections 1\n}\nlb_policy round_robin\nrequests %d\n}", collectors[0].Addr, collectors[1].Addr, each)
		client, want := harness.DialUDP(t, address), [2][]string{}
		for n := range 60 {
			client.Send(fmt.Sprint(n))
			want[n/each%2] = append(want[n/each%2], fmt.Sprint(n))
		}
		for i, collector := range collectors {
			collector.SendTo(collector.Expect(want[i]...), "a late reply")
			client.Expect("a late reply")
		}
		expectEqual(t, "the number of sessions", caddy.Metric("connections_total"), 1)
	}
}

func TestWithRequestsRepliesAreCountedForEachUpstream(t *testing.T) {
	t.Parallel()
	talkative, slow := harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy round_robin\nrequests 1\nresponses 1\ndial_timeout 1h\n}", talkative.Addr, slow.Addr)
	client := harness.DialUDP(t, address)
	client.Send("one", "two")
	first, second := talkative.Expect("one"), slow.Expect("two")
	talkative.SendTo(first, "1", "and again")
	client.Expect("1", "and again")
	slow.SendTo(second, "2")
	client.Expect("2")
	caddy.WaitMetric(1, "closes_total", `cause="done"`)
}

func TestWithRequestsASenderFollowsDeathsDrainsAndReloads(t *testing.T) {
	t.Parallel()
	named := func(name string) *harness.UDPUpstream {
		return harness.AnswerUDP(t, "", func(string, netip.AddrPort) string { return name })
	}
	a, b, c, d := named("a"), named("b"), named("c"), named("d")
	address := "udp/" + harness.FreeAddr(t)
	config := func(upstreams ...string) string {
		return harness.Appf("%s {\nproxy %s {\nlb_policy round_robin\nrequests 1\nfail_duration 1h\n}\n}", address, strings.Join(upstreams, " "))
	}
	caddy, client := harness.Start(t, config(a.Addr, b.Addr, c.Addr)), harness.DialUDP(t, address)
	expectAnswersOf := func(want ...string) {
		t.Helper()
		got := map[string]int{}
		for range 4 * len(want) {
			got[client.Ask("who")]++
		}
		for _, name := range want {
			expectEqual(t, "the number of answers of "+name, got[name], 4)
		}
	}
	expectAnswersOf("a", "b", "c")

	a.Close()
	harness.Eventually(t, "the dead upstream to be failing", func() bool {
		client.Send("who")
		client.Within(time.Second)
		return len(caddy.Logs(a.Addr+" is failing")) > 0
	})
	expectAnswersOf("b", "c")
	caddy.Reload(config(b.Addr, c.Addr, d.Addr))
	harness.Eventually(t, "the new upstream to be used", func() bool { return client.Ask("who") == "d" })
	expectAnswersOf("b", "c", "d")
	caddy.Operate("drain", "--wait", b.Addr)
	expectAnswersOf("c", "d")
	caddy.WaitMetric(1, "connections_open")
	expectEqual(t, "the number of sessions, one for each config,", caddy.Metric("connections_total"), 2)
}

func TestWithRequestsNoReplyIsAwaitedFromAnUpstreamThatIsDown(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	upstream := harness.AnswerUDP(t, "", func(datagram string, _ netip.AddrPort) string {
		if broken.Load() {
			return "broken"
		}
		return datagram
	})
	caddy, address := harness.ServeUDP(t, "idle_timeout 15s\nproxy %s {\nrequests 1\nresponses 2\nhealth_interval 50ms\nhealth_timeout 2s\nhealth_send ping\nhealth_expect ping\n}", upstream.Addr)
	harness.DialUDP(t, address).Ask("one reply of two")
	broken.Store(true)
	caddy.WaitMetric(1, "closes_total")
	expectEqual(t, "the number of sessions that left it", caddy.Metric("closes_total", `cause="upstream_unavailable"`), 1)
}

func TestRequestsIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	for config, advice := range map[string]string{
		"udp/:9 {\nproxy 10.0.0.1:9 {\nrequests 1\nlb_policy ip_hash\n}\n}":          "requests cannot go with sticky or hashing",
		"pool p 10.0.0.1:9 {\nsticky\n}\nudp/:9 {\nproxy pool p {\nrequests 1\n}\n}": "requests cannot go with sticky or hashing",
		":9 {\nproxy 10.0.0.1:9 {\nrequests 1\n}\n}":                                 "requests is for UDP",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("%s", config)), advice)
	}
}
