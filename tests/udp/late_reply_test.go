//go:build linux

package udp_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A lateReply is a proxy for one session at a time, with so few ports that a freed one is soon used again.
type lateReply struct {
	t        *testing.T
	caddy    *harness.Upgradable
	upstream *harness.UDP
	first    *harness.UDP // the client whose reply is late
}

func (r *lateReply) ask(port int) (client *harness.UDP, via netip.AddrPort) {
	client = harness.ListenUDP(r.t, fmt.Sprint("127.0.0.1:", port))
	client.SendTo(addrPort("127.0.0.1:53"), "query")
	return client, r.upstream.Expect("query")
}

func (r *lateReply) evict() {
	_, via := r.ask(1001)
	r.upstream.SendTo(via, "yours")
	r.caddy.WaitMetric(1, "closes_total", `cause="evicted"`)
}

func (r *lateReply) idle() { r.caddy.WaitMetric(1, "closes_total", `cause="idle_timeout"`) }

func (r *lateReply) refuseTheNext() {
	r.upstream.Close()
	r.first.SendTo(addrPort("127.0.0.1:53"), "refused")
	r.caddy.WaitMetric(1, "closes_total", `cause="upstream_unavailable"`)
	r.upstream = harness.ListenUDP(r.t, r.upstream.Addr)
}

func (r *lateReply) evictAndUpgrade() {
	r.evict()
	r.caddy.Upgrade(nil)
}

func TestALateReplyReachesNoOtherClient(t *testing.T) {
	t.Parallel()
	const promised = 5 * time.Second
	for name, ending := range map[string]struct {
		option string
		do     func(*lateReply)
	}{
		"evicted":           {"", (*lateReply).evict},
		"idle":              {"idle_timeout 2s", (*lateReply).idle},
		"refused":           {"", (*lateReply).refuseTheNext},
		"before an upgrade": {"", (*lateReply).evictAndUpgrade},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.InOwnNetwork(t, func() {
				setEphemeralPorts(t, "40000 40015")
				r := &lateReply{t: t, upstream: harness.ListenUDP(t, "127.0.0.1:5300")}
				r.caddy = harness.StartUpgradable(t, harness.Appf("loops 1\nudp/127.0.0.1:53 {\nmax_connections 1\n%s\nproxy %s\n}", ending.option, r.upstream.Addr), nil)
				asked := time.Now()
				var abandoned netip.AddrPort
				r.first, abandoned = r.ask(1000)
				ending.do(r)
				for port := 2000; port < 2150; port++ {
					client, via := r.ask(port)
					if time.Since(asked) > promised {
						return
					}
					r.upstream.SendTo(abandoned, "the first client's secret")
					r.upstream.SendTo(via, "yours")
					client.Expect("yours")
				}
			})
		})
	}
}

func TestAFixedPortIsFreeOnceNoLateReplyIsExpected(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		r := &lateReply{t: t, upstream: harness.ListenUDP(t, "127.0.0.1:5300")}
		const server = "udp/127.0.0.1:53 {\nidle_timeout 6s\nproxy {\nupstream %s {\nlocal_addr 127.0.0.1:5060\n}\n}\n}"
		r.caddy = harness.StartUpgradable(t, harness.Appf(server, r.upstream.Addr), nil)
		r.ask(1000)
		r.idle()
		if _, via := r.ask(1001); via.Port() != 5060 {
			t.Errorf("it came from %v", via)
		}
	})
}
