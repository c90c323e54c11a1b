//go:build linux

package udp_test

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func addrPort(address string) netip.AddrPort {
	return netip.MustParseAddrPort(strings.TrimPrefix(address, "udp/"))
}

// tellSource is an upstream that answers with its name and the address that it sees.
func tellSource(t *testing.T, name string) *harness.UDPUpstream {
	return harness.AnswerUDP(t, "", func(_ string, from netip.AddrPort) string { return name + " " + from.String() })
}

// waitUntilTheyCanBeEstablished lets the second pass after which a datagram establishes a session.
func waitUntilTheyCanBeEstablished() { time.Sleep(1100 * time.Millisecond) }

func establish(clients ...*harness.UDP) {
	for _, client := range clients {
		client.Ask("first")
	}
	waitUntilTheyCanBeEstablished()
	for _, client := range clients {
		client.Ask("second")
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// ip changes the network of a test that has its own.
func ip(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if output, err := harness.Command(t, harness.Program(t, "ip", "iproute2"), strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", command, err, output)
		}
	}
}

// setEphemeralPorts is for a test that has its own network.
func setEphemeralPorts(t *testing.T, firstAndLast string) {
	t.Helper()
	harness.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(firstAndLast), 0))
}
