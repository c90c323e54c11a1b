//go:build linux

package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAHashedPoolThatGrowsPast64MovesOnlyTheNewcomersShare(t *testing.T) {
	t.Parallel()
	u := make([]*harness.Upstream, 65)
	for i := range u {
		u[i] = harness.Listen(t, harness.Greet(string(rune('0'+i))))
	}
	content := func(n int) string {
		lines := []string{"lb_policy ip_hash"}
		for _, upstream := range u[:n] {
			lines = append(lines, upstreamWith(upstream.Addr))
		}
		return proxyWith(lines...)
	}
	server := harness.Serve(t, content(64))
	var before []string
	for client := range 50 {
		before = append(before, dialFrom(t, 1+client, server.Addr).Receive(1))
	}
	server.Reload(server.Config(content(65)))
	for client, was := range before {
		if got := dialFrom(t, 1+client, server.Addr).Receive(1); got != was && got != string(rune('0'+64)) {
			t.Fatalf("client %d moved from %s to %s", client, was, got)
		}
	}
}

// BenchmarkWeight is the time in which a weight is set among 10,000 upstreams. It also reports the worst round trip meanwhile.
func BenchmarkWeight(b *testing.B) {
	var list strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&list, "127.0.0.1:%d\n", 1+i)
	}
	address := harness.FreeAddr(b)
	caddy := harness.Start(b, harness.Appf("pool app {\ndynamic file %s\nlb_policy ip_hash\n}\n%s {\nproxy %s\n}",
		harness.WriteFile(b, "upstreams", list.String()), address, harness.Listen(b, harness.Echo).Addr))
	caddy.WaitMetric(10_000, "upstreams_available", `pool="app"`)
	client, stop, worst := harness.Dial(b, address), make(chan struct{}), make(chan time.Duration)
	go func() {
		var longest time.Duration
		for {
			began := time.Now()
			if err := harness.Exchange(client, "ping", "ping"); err != nil {
				b.Error(err)
			}
			longest = max(longest, time.Since(began))
			select {
			case <-stop:
				worst <- longest
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	for n := 0; b.Loop(); n++ {
		order := fmt.Sprintf(`{"address": "127.0.0.1:5000", "weight": %d}`, 2+n%2)
		if status, answer := caddy.Admin(http.MethodPost, "/ioloop/upstreams/weight", order); status != http.StatusOK {
			b.Fatal(answer)
		}
	}
	close(stop)
	b.ReportMetric(float64((<-worst).Microseconds())/1000, "worst-round-trip-ms")
}
