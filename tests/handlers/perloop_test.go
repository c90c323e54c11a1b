//go:build linux

package handlers_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAPerLoopsOwnerEndsWithItsConfigsLastClientAndNotBefore(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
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

func TestOnRoutedWaitsForTheClientsThatAreBeingRoutedAndForNoOthers(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	const routes = harness.Patient + "@a test_prefix hello\nroute @a {\ntest_batch\necho\n}\n"
	server := harness.Serve(t, routes)
	reload := func(hours int) { server.Reload(server.Config(fmt.Sprintf("%sidle_timeout %dh", routes, hours))) }
	slow := server.Dial()
	slow.Send("hel")
	server.WaitMetric(1, "connections_open")
	reload(1)

	routed := server.Dial()
	routed.Send("hello")
	routed.Expect("hello")
	reload(2)
	server.WaitMetric(2, "test_configs")
	slow.ExpectSilence(300 * time.Millisecond)
	if configs := server.Metric("test_configs"); configs != 2 {
		t.Fatalf("%v configs are left, want the running one and the slow client's", configs)
	}
	slow.Send("lo")
	slow.Expect("hello")
	server.WaitMetric(1, "test_configs")
}
