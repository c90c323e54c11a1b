//go:build !race

// The race detector allocates, and makes sync.Pool drop what it is given.

package proxy_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// Garbage counts, because a process that holds many idle connections seldom collects it.
func TestAProxiedConnectionAllocatesUnder750BytesInAll(t *testing.T) {
	t.Parallel()
	const clients = 2000
	server := harness.Serve(t, "proxy "+harness.Listen(t, harness.Echo).Addr)
	visit := func(n int) {
		for range n {
			client := server.Dial()
			harness.Must(t, harness.Exchange(client, "hello", "hello"))
			client.HalfClose()
			client.ExpectEOF()
			client.Close()
		}
	}
	visit(20)
	first, second := server.MemStats(), server.MemStats()
	visit(clients)
	third := server.MemStats()

	asking := int(second.TotalAlloc - first.TotalAlloc)
	each := (int(third.TotalAlloc-second.TotalAlloc) - asking) / clients
	t.Logf("%d bytes in %d allocations", each, (third.Mallocs-second.Mallocs)/clients)
	if each >= 750 {
		t.Errorf("a connection allocates %d bytes", each)
	}
}

func TestAThousandTLSUpstreamsTakeAFewKilobytesEach(t *testing.T) {
	t.Parallel()
	const upstreams = 1000
	server := harness.Serve(t, "proxy "+harness.FreeAddr(t))
	before := server.Heap()
	var lines []string
	for i := range upstreams {
		lines = append(lines, upstreamWith(fmt.Sprint("unix/missing-", i), "tls_server_name db.test"))
	}
	server.Reload(server.Config(proxyWith(lines...)))

	each := (server.Heap() - before) / upstreams
	t.Log(each, "bytes an upstream")
	if each > 8<<10 {
		t.Error("want under 8 KiB")
	}
}
