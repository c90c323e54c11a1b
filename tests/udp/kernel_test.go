//go:build linux

package udp_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestABroadcastReachesTheUpstreamOnceWithManyLoops(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "link add near type veth peer name far", "link set far mtu 1000", // too small for IPv6, so a multicast comes back only once
			"addr add 10.9.0.1/24 brd + dev near", "addr add fe80::1/64 dev near nodad", "link set near up", "link set far up")
		upstream := harness.ListenUDP(t, "127.0.0.1:5300")
		caddy := harness.Start(t, harness.Appf("loops 16\nudp/:53 udp4/:54 udp/10.9.0.255:55 {\nproxy %s\n}", upstream.Addr))
		client := harness.ListenUDP(t, ":0")
		targets := []string{"10.9.0.255:53", "10.9.0.255:54", "10.9.0.255:55", "[ff02::1%near]:53"}
		for _, to := range targets {
			client.SendTo(addrPort(to), to)
			upstream.Expect(to)
		}
		harness.DialUDP(t, "10.9.0.1:53").Send("last") // from the same port, it could join the broadcast's session
		upstream.Expect("last")
		caddy.WaitMetric(float64(len(targets)+1), "connections_total")
	})
}

func TestQUICsProbesOfTheMTUAreNotFragmentedAndOtherDatagramsAre(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "route add local 127.0.0.9 dev lo table local mtu 1350", "addr add fd00::9/128 dev lo nodad",
			"-6 route add local fd00::9 dev lo table local metric 1 mtu 1350", "-6 route del local fd00::9 dev lo table local metric 0")
		upstream := harness.ListenUDP(t, "127.0.0.1:5300")
		caddy := harness.Start(t, harness.Appf("udp/:443 {\n%sproxy %s\n}", routeTo("quic", "quic", upstream.Addr), upstream.Addr))
		fits, probe := strings.Repeat("f", 1300), strings.Repeat("p", 1400)
		for n, address := range []string{"127.0.0.9:443", "[fd00::9]:443"} {
			c := shake(harness.DialUDP(t, address), upstream, n, "a.test")
			upstream.SendTo(c.via, probe, fits, probe, probe, fits, fits)
			c.client.Expect(fits, fits, fits)
			caddy.WaitMetric(float64(3*(n+1)), dropped, `reason="too_large"`)

			other := harness.DialUDP(t, address)
			other.Send("not QUIC")
			upstream.SendTo(upstream.Expect("not QUIC"), probe)
			other.Expect(probe)
		}
	})
}

func TestAnInheritedSocketGivesItsNextReaderSingleDatagrams(t *testing.T) {
	t.Parallel()
	file, err := harness.ListenUDP(t, "").File()
	harness.Must(t, err)
	defer file.Close()
	raw, err := file.SyscallConn()
	harness.Must(t, err)
	joins := func() (on bool) {
		harness.Must(t, raw.Control(func(fd uintptr) {
			value, _ := unix.GetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO)
			on = value != 0
		}))
		return on
	}
	caddy := harness.StartUpgradable(t, harness.Appf("fdgram/3 {\necho\n}"), func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{file} })
	harness.Eventually(t, "the socket to be served", joins)
	caddy.Reload(harness.Appf("%s {\necho\n}", harness.FreeAddr(t)))
	harness.Eventually(t, "UDP_GRO to be off", func() bool { return !joins() })
}

func TestUnansweredOneShotsCostAnotherServerNoQuery(t *testing.T) {
	t.Parallel()
	silent, busy, other := harness.ListenUDP(t, ""), "udp/"+harness.FreeAddr(t), "udp/"+harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\nproxy %s\n}\n%s {\nproxy %s {\nresponses 1\n}\n}", busy, silent.Addr, other, harness.EchoUDP(t, "", "").Addr))
	caddy.LimitDescriptors(400)
	for n := range 1000 {
		oneShot := harness.DialUDP(t, busy)
		oneShot.Send("no reply")
		silent.Expect("no reply")
		oneShot.Close()
		if n%10 == 0 {
			expectEqual(t, "the answer", harness.DialUDP(t, other).Ask(fmt.Sprint(n)), fmt.Sprint(n))
		}
	}
	expectEqual(t, "the number of drops", caddy.Metric(dropped), 0)
}
