//go:build linux

package udp_test

import (
	"strings"
	"syscall"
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
	address := "udp/" + harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("loops 1\n%s {\nthrottle {\ntotal_read_bytes_per_second 20kB\n}\necho\n}", address))
	heavy, light, datagram := harness.DialUDP(t, address), harness.DialUDP(t, address), strings.Repeat("x", 500)
	for range 5 {
		caddy.Signal(syscall.SIGSTOP) // so that the light one comes just when the total is spent
		for range 80 {
			heavy.Send(datagram)
		}
		light.Send(datagram)
		caddy.Signal(syscall.SIGCONT)
		light.Expect(datagram)
	}
	if caddy.Metric(dropped, `reason="throttled"`) == 0 {
		t.Error("the heavy sender lost nothing")
	}
}

func TestAnUpgradeGivesAThrottledSessionNoNewBurst(t *testing.T) {
	t.Parallel()
	for _, direction := range []string{"read", "write"} {
		address := "udp/" + harness.FreeAddr(t)
		caddy := harness.StartUpgradable(t, harness.Appf("%s {\nthrottle {\n%s_bytes_per_second 0.01\n%[2]s_burst_size 100\n}\nproxy %s\n}",
			address, direction, harness.EchoUDP(t, "", "").Addr), nil)
		client, most := harness.DialUDP(t, address), strings.Repeat("x", 80)
		client.Ask(most)
		caddy.AwaitRetired(caddy.Upgrade(nil))
		client.Send(most, "the rest")
		client.Expect("the rest")
	}
}
