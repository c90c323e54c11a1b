//go:build linux

package udp_test

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func dnsQuery(t *testing.T, name string) string {
	t.Helper()
	packed, err := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
	harness.Must(t, err)
	return string(packed)
}

func TestThrottleHoldsAClientToItsRateAcrossItsSessions(t *testing.T) {
	t.Parallel()
	query := dnsQuery(t, "a.test.")
	for _, routes := range []string{"%s\nproxy %s {\nresponses 1\n}", "@dns dns\nroute @dns {\n%s\nproxy %s\n}"} {
		limit := "throttle {\nread_bytes_per_second 0.01\nread_burst_size 80\n}" // three queries
		caddy, address := harness.ServeUDP(t, routes, limit, harness.EchoUDP(t, "", "").Addr)
		client := harness.DialUDP(t, address)
		for range 3 {
			client.Ask(query)
		}
		caddy.WaitMetric(0, "connections_open")
		client.Send(query)
		harness.Eventually(t, "the query to be answered or dropped", func() bool { return caddy.Metric("closes_total")+caddy.Metric(dropped) >= 4 })
		expectEqual(t, "the number of throttled datagrams", caddy.Metric(dropped, `reason="throttled"`), 1)
		expectEqual(t, "another port's answer", harness.DialUDP(t, address).Ask(query), query)
	}
}

func TestAHeavySenderLeavesALightOneItsShareOfATotal(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "throttle {\ntotal_read_bytes_per_second 100kB\n}\necho")
	heavy, light, datagram := harness.DialUDP(t, address), harness.DialUDP(t, address), strings.Repeat("x", 500)
	for range 10 {
		before := caddy.Metric(dropped, `reason="throttled"`)
		harness.Eventually(t, "the heavy sender to be throttled", func() bool {
			for range 50 {
				heavy.Send(datagram)
			}
			return caddy.Metric(dropped, `reason="throttled"`) > before
		})
		heavy.Send(datagram, datagram, datagram, datagram)
		expectEqual(t, "the light sender's answer", light.Ask(datagram), datagram)
	}
}
