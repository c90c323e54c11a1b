//go:build linux

package udp_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestWhatAOneWayUpstreamHasTakenIsNotSentToTheNext(t *testing.T) {
	t.Parallel()
	first, second := harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "proxy %s %s {\nlb_policy first\ndial_timeout 1h\n}", first.Addr, second.Addr)
	client := harness.DialUDP(t, address)
	for range 300 {
		client.Send("taken")
		first.Expect("taken")
	}
	first.Close()
	client.Send("refused")
	caddy.WaitLog(first.Addr + " is failing")
	client.Send("next")
	second.Expect("next")
	expectEqual(t, "the number of drops", caddy.Metric(dropped, `reason="undelivered"`), 1)
}

func TestARefusedDatagramThatNoOtherUpstreamGetsIsCounted(t *testing.T) {
	t.Parallel()
	upstream := harness.EchoUDP(t, "", "")
	caddy, address := harness.ServeUDP(t, "proxy %s", upstream.Addr)
	client := harness.DialUDP(t, address)
	client.Ask("hello")
	upstream.Close()
	client.Send("refused")
	caddy.WaitMetric(1, dropped, `reason="undelivered"`)
}

func TestDatagramsOfASessionThatEndsBetweenTwoTriesAreCounted(t *testing.T) {
	t.Parallel()
	dead := harness.FreeAddr(t)
	caddy, address := harness.ServeUDP(t, "proxy %s {\nlb_try_duration 1h\nlb_try_interval 30m\n}", dead)
	harness.DialUDP(t, address).Send("refused")
	caddy.WaitLog(dead + " is failing")
	caddy.Operate("ban", "127.0.0.1")
	caddy.WaitMetric(1, dropped, `reason="undelivered"`)
}
