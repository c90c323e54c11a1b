//go:build linux

package routing_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// The servers take turns, so that both meet the same machine. Compare Caddy's CPU time.
func BenchmarkConnectionBehindAMillionRanges(b *testing.B) {
	var list []byte
	for range 1_000_000 {
		n := rand.Uint32()
		list = fmt.Appendf(list, "%d.%d.%d.%d/31\n", byte(n>>24)&^1, byte(n>>16), byte(n>>8), byte(n)) // even, so never 127
	}
	proxy := "proxy " + harness.Listen(b, harness.Echo).Addr
	servers := map[string]*harness.Server{
		"plain":  harness.Serve(b, proxy),
		"listed": harness.Serve(b, "@banned remote_ip_list "+harness.WriteFile(b, "list", string(list))+"\nroute @banned {\nclose\n}\n"+proxy),
	}
	before := map[string]time.Duration{}
	for name, server := range servers {
		before[name] = server.CPU()
	}
	for b.Loop() {
		for _, server := range servers {
			harness.Must(b, server.Visit("a", "a"))
		}
	}
	for name, server := range servers {
		b.ReportMetric(float64((server.CPU()-before[name]).Microseconds())/float64(b.N), name+"-µs/op")
	}
}
