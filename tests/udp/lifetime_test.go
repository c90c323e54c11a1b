//go:build linux

package udp_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// This test takes the 30 s that it is about.
func TestAfterHalfAMinuteOfSilence(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	fetch := dialHTTP3(t, newClientPort(t), serveSitesByName(t, ca, "a.test", "b.test"), ca.Client("a.test"), quic.Version1)
	fetch()

	full, address := harness.ServeUDP(t, "log\nmax_connections 3\nproxy %s", tellSource(t, "a").Addr)
	idle, resumed, oneShot := harness.DialUDP(t, address), harness.DialUDP(t, address), harness.DialUDP(t, address)
	establish(idle, resumed)
	sources := map[*harness.UDP]string{resumed: resumed.Ask("where"), oneShot: oneShot.Ask("where")}

	silent, answering, next := harness.ListenUDP(t, ""), harness.EchoUDP(t, "", "old:"), harness.EchoUDP(t, "", "next:")
	first, second := "udp/"+harness.FreeAddr(t), "udp/"+harness.FreeAddr(t)
	config := func(one, other string) string {
		return harness.Appf("%s {\nproxy %s\n}\n%s {\nproxy %s\n}", first, one, second, other)
	}
	reloaded := harness.Start(t, config(silent.Addr, answering.Addr))
	stranded, served := harness.DialUDP(t, first), harness.DialUDP(t, second)
	stranded.Send("hello")
	silent.SendTo(silent.Expect("hello"), "goodbye")
	stranded.Expect("goodbye")
	served.Ask("hello")
	reloaded.Reload(config(next.Addr, next.Addr))

	for end := time.Now().Add(31 * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
		stranded.Send("steady")
		expectEqual(t, "the answer of a removed upstream that still answers", served.Ask("steady"), "old:steady")
	}

	t.Run("a QUIC connection goes on", func(*testing.T) { fetch() })
	t.Run("a session leaves an upstream that is no longer listed", func(*testing.T) { stranded.AskUntil("anybody", "next:anybody") })
	t.Run("sessions keep their ports, and an idle established one can be evicted", func(t *testing.T) {
		for client, source := range sources {
			expectEqual(t, "the source", client.Ask("where"), source)
		}
		harness.DialUDP(t, address).Ask("needs room")
		full.WaitLog("handled connection", "evicted", `"remote_port":`+harness.Port(idle.Addr))
	})
}

func TestAClientAtItsLimitReplacesItsOwnOldestSessionThatIsNotEstablished(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "log\nmax_connections 4\nmax_connections_per_ip 3\nproxy %s", tellSource(t, "a").Addr)
	other := harness.ListenUDP(t, "127.0.0.2:0")
	other.SendTo(addrPort(address), "hello")
	other.Receive()
	tunnel := harness.DialUDP(t, address)
	establish(tunnel)
	var queries []*harness.UDP
	for n := range 20 {
		queries = append(queries, harness.DialUDP(t, address))
		queries[n].Ask("query")
		if n >= 2 {
			caddy.WaitLog("handled connection", "evicted", fmt.Sprintf(`"remote_port":%s,`, harness.Port(queries[n-2].Addr)))
		}
	}
	expectEqual(t, "the number of evictions", caddy.Metric("closes_total", `cause="evicted"`), 18)

	establish(queries[18:]...)
	harness.DialUDP(t, address).Send("no room")
	caddy.WaitMetric(1, dropped, `reason="over_limit"`)
	caddy.WaitMetric(4, "connections_open")
}
