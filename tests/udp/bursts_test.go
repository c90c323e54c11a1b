//go:build linux

package udp_test

import (
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAfterAnOverflowAClientLosesNothingOfBurstsThatFit(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "echo")
	client, sent := harness.DialUDP(t, address), 0
	send := func(n int) {
		for range n {
			client.Send("x")
		}
		sent += n
	}
	pileUp := func(n int) {
		caddy.Signal(syscall.SIGSTOP)
		send(n)
		caddy.Signal(syscall.SIGCONT)
	}
	lost := func() (n int) {
		harness.Eventually(t, "each datagram to be read or counted", func() bool {
			n = int(caddy.Metric(dropped, `reason="receive_buffer"`))
			return int(caddy.Metric("bytes_total", `direction="in"`))+n == sent
		})
		return n
	}
	pileUp(30_000)
	overflow := lost()
	if overflow == 0 {
		t.Skip("this system's receive buffers hold 30,000 datagrams")
	}
	room := sent - overflow
	for range 3 {
		pileUp(room * 6 / 10)
		send(room * 3 / 10)
		expectEqual(t, "the number of lost datagrams", lost(), overflow)
	}
}
