//go:build linux

package handlers_test

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestSOCKS5RefusesAnAddressFromTheMomentThatTheMachineGainsIt(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		const gained, notAllowed, networkUnreachable = "192.0.2.77", 2, 3
		service := harness.ListenOn(t, ":7000", nil, harness.Echo)
		server := harness.Serve(t, "socks5 {\nallow_hosts *\n}")
		ask := func(reply byte) {
			client := server.Dial()
			client.Send(greeting + connectTo(gained, ":7000"))
			client.Expect(greeted)
			expectReply(t, client, reply)
		}
		ask(networkUnreachable)
		addToLoopback(t, netip.MustParseAddr(gained))
		ask(notAllowed)
		if service.Accepted() > 0 {
			t.Error("the service was dialled")
		}
	})
}

func addToLoopback(t *testing.T, ip netip.Addr) {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	harness.Must(t, err)
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo:1")
	harness.Must(t, err)
	harness.Must(t, request.SetInet4Addr(ip.AsSlice()))
	harness.Must(t, unix.IoctlIfreq(fd, unix.SIOCSIFADDR, request))
}
