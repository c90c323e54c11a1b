package reload_test

import (
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// serveWithGrace is Serve with a grace period. One of an hour makes a stop that waits for it fail the test.
func serveWithGrace(t *testing.T, transport harness.Transport, period, content string) *harness.Server {
	t.Helper()
	server := transport.Serve(t, content)
	server.Reload(harness.WithGlobalOptions("ioloop {\ngrace_period "+period+"\n}", server.Config(content)))
	return server
}

func TestStopLetsATransferFinish(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := serveWithGrace(t, transport, "1h", harness.Mirror)
		client := server.Dial()
		harness.Must(t, harness.Exchange(client, "ab", "ab"))

		server.Signal(syscall.SIGTERM)
		harness.ExpectRefused(t, server.Addr)
		harness.Must(t, harness.Transfer(client, 4<<20, 1))
		server.Wait()
	})
}

func TestStopWithNothingOpenDoesNotWait(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := serveWithGrace(t, transport, "1h", harness.Mirror)
		harness.Must(t, server.Visit("ab", "ab"))
		server.Stop()
	})
}

func TestStopResetsWhatOutlastsTheGracePeriod(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := serveWithGrace(t, transport, "100ms", harness.Mirror)
		idle, deaf := server.Dial(), server.Dial()
		harness.Must(t, harness.Exchange(idle, "ab", "ab"))
		deaf.Flood("x", 256<<20)

		server.Stop()
		idle.ExpectReset()
	})
}

func TestStopDrainsConnectionsWhoseAppWasRemoved(t *testing.T) {
	t.Parallel()
	server := serveWithGrace(t, harness.TCP, "1h", harness.Mirror)
	client := server.Dial()
	harness.Must(t, harness.Exchange(client, "ab", "ab"))
	server.Reload("{\n}\n")

	server.Signal(syscall.SIGTERM)
	server.WaitLog("exiting")
	harness.Must(t, harness.Transfer(client, 4<<20, 1))
	server.Wait()
}

func TestStopCommandDrainsAndLogsTheLastClose(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.WithGlobalOptions("debug", harness.Appf("grace_period 0\n%s {\nreverse_echo\n}", address)))
	client := harness.Dial(t, address)
	harness.Must(t, harness.Exchange(client, "ab", "ba"))

	_, err := caddy.Run("stop")
	harness.Must(t, err)
	caddy.Wait()
	client.ExpectReset()
	caddy.WaitLog(`"cause":"shutdown"`)
}

func TestDefaultGracePeriodEndsBeforeSystemdKills(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "reverse_echo")
	client := server.Dial()
	harness.Must(t, harness.Exchange(client, "ab", "ba"))

	server.Signal(syscall.SIGTERM)
	server.WaitLog(`"grace_period":4}`) // Caddy's packaged unit allows 5 s
	client.Close()
	server.Wait()
}
