//go:build linux

package handlers_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAPerLoopsOwnerEndsWithItsConfigsLastClientAndNotBefore(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "test_batch\necho")
	lasting := server.Dial()
	for reloads := range 3 {
		lasting.Send("x")
		lasting.Expect("x")
		server.WaitMetric(float64(reloads*101+reloads+1), "test_flushed_bytes")
		server.Reload(server.Config(fmt.Sprintf("idle_timeout %dh\ntest_batch\necho", reloads+1)))
		server.WaitMetric(1, "test_tickers")
		harness.Must(t, server.Visit("y", "y"))
		server.WaitMetric(2, "test_tickers")
	}
	lasting.Close()
	server.WaitMetric(1, "test_tickers")
	server.WaitMetric(3*101+3+100, "test_flushed_bytes")
}
