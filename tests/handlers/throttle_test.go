//go:build linux

package handlers_test

import (
	"sync"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func throttled(options, upstream string) string {
	return "throttle {\n" + options + "\n}\nproxy " + upstream
}

// A busy machine can only make a transfer slower, so these tests check the lower bound. The meter's own has both.
func TestThrottleHoldsEachDirectionToItsRateAndLosesNoByte(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "echo")
		for _, options := range []string{
			"read_bytes_per_second 1MB\nread_burst_size 50kB",
			"write_bytes_per_second 1e6\nwrite_burst_size 50000",
			"latency 250ms",
		} {
			server.Reload(server.Config(throttled(options, upstream.Addr)))
			began, client := time.Now(), server.Dial()
			harness.Must(t, harness.Transfer(client, 300_000, 1))
			if took := time.Since(began); took < 250*time.Millisecond {
				t.Errorf("%s: 300 kB took only %v", options, took)
			}
		}
	})
}

func TestThrottlesTotalHoldsAcrossLoopsAndAReload(t *testing.T) {
	t.Parallel()
	upstream, server := harness.Listen(t, harness.Echo), harness.Serve(t, "echo")
	config := harness.WithGlobalOptions("ioloop {\nloops 4\n}", server.Config(throttled("total_read_bytes_per_second 1MB\ntotal_read_burst_size 1", upstream.Addr)))
	var clients []*harness.Conn
	for range 2 {
		server.Reload(config)
		clients = append(clients, server.DialEcho(""), server.DialEcho(""), server.DialEcho(""))
	}
	began := time.Now()
	var transfers sync.WaitGroup
	for _, client := range clients {
		transfers.Go(func() {
			if err := harness.Transfer(client, 100_000, 1); err != nil {
				t.Error(err)
			}
		})
	}
	transfers.Wait()
	if took := time.Since(began); took < 550*time.Millisecond {
		t.Errorf("600 kB took only %v", took)
	}
}

func TestThrottledConnectionsLeaveTheirBacklogInTheKernel(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	for _, options := range []string{"read_bytes_per_second 2kB", "write_bytes_per_second 2kB"} {
		server := harness.Serve(t, throttled(options, upstream.Addr))
		server.DialEcho("")
		before := server.Heap()
		const clients = 50
		for range clients {
			client := server.DialEcho("")
			client.Send(string(make([]byte, 60_000)))
			client.Receive(1000)
		}
		if each := (server.Heap() - before) / clients; each > 16_000 {
			t.Errorf("%s: %d B for each connection", options, each)
		}
	}
}

func TestThrottleThatWouldDoNothingIsRefused(t *testing.T) {
	t.Parallel()
	for options, advice := range map[string]string{
		"":                            "has no limit",
		"total_write_burst_size 5":    "total_write_burst_size needs a rate",
		"read_bytes_per_second 1Mb/x": "is not a number of bytes",
		"read_bytes_per_second NaN":   "is not a number of bytes",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\nthrottle {\n%s\n}\necho\n}", options)), advice)
	}
}

func TestThrottleDropsASessionsExcess(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"read", "total_read", "write"} {
		caddy, address := harness.ServeUDP(t, "throttle {\n%s_bytes_per_second 0.01\n%[1]s_burst_size 10\nlatency 10ms\n}\necho", option)
		client := harness.DialUDP(t, address)
		client.Send("four", "five!", "too many", "1")
		client.Expect("four", "five!", "1")
		caddy.WaitMetric(1, "datagrams_dropped_total", `reason="throttled"`)
	}
}
