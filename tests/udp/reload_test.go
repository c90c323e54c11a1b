//go:build linux

package udp_test

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestReloadsAndChangesOfLoopsKeepEverySessionAndDatagram(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	config := func(loops int) string {
		name := fmt.Sprint(loops)
		upstream := harness.AnswerUDP(t, "", func(datagram string, from netip.AddrPort) string { return name + " " + from.String() + datagram })
		return harness.Appf("loops %d\nudp/%s {\nproxy %s\n}", loops, address, upstream.Addr)
	}
	caddy, taken := harness.Start(t, config(3)), harness.Listen(t, harness.Echo)

	var talking sync.WaitGroup
	stop := make(chan struct{})
	const clients = 16
	for range clients {
		client := harness.DialUDP(t, address)
		session := client.Ask("")
		talking.Go(func() {
			for i := 0; ; i++ {
				select {
				case <-stop:
					return
				default:
				}
				fmt.Fprint(client, "#", i)
				if got, _, err := client.Within(harness.Patience); got != fmt.Sprint(session, "#", i) {
					t.Errorf("the answer to datagram %d of %q is %q, %v", i, session, got, err)
					return
				}
			}
		})
	}
	for _, loops := range []int{8, 1, 2, 5} {
		caddy.Reload(config(loops))
		if answer := harness.DialUDP(t, address).Ask(""); !strings.HasPrefix(answer, fmt.Sprint(loops, " ")) {
			t.Errorf("after the reload to %d loops a new session got %q", loops, answer)
		}
		if caddy.TryReload(config(4)+"\nhttp://:"+harness.Port(taken.Addr)+" {\nbind 127.0.0.1\n}") == nil {
			t.Error("a config that cannot bind was loaded")
		}
	}
	close(stop)
	talking.Wait()
	caddy.WaitMetric(clients+4, "connections_total")
}

func TestAReloadThatRemovesAnAddressEndsItsSessionsAndFreesItsPort(t *testing.T) {
	t.Parallel()
	upstream, kept, removed := harness.EchoUDP(t, "", ""), harness.FreeAddr(t), harness.FreeAddr(t)
	config := func(addresses string) string { return harness.Appf("%s {\nproxy %s\n}", addresses, upstream.Addr) }
	caddy := harness.Start(t, config("udp/"+kept))
	stays := harness.DialUDP(t, kept)
	stays.Ask("hello")
	before := caddy.Descriptors()

	caddy.Reload(config("udp/" + kept + " udp/" + removed))
	for range 20 {
		harness.DialUDP(t, removed).Ask("hello")
	}
	caddy.Reload(config("udp/" + kept))
	harness.ListenUDP(t, removed)
	caddy.WaitMetric(1, "connections_open")
	harness.Eventually(t, "the sessions' sockets to be closed", func() bool { return caddy.Descriptors() <= before })
	stays.Ask("hello")
	caddy.WaitMetric(1, "connections_open")
}
