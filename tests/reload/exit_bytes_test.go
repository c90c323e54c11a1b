package reload_test

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

var largeReply = strings.Repeat("0123456789", 50_000)

// download has an upstream send largeReply to a client that does not read yet, and ends it if it is whole.
func download(t *testing.T, server *harness.Server, upstream *harness.Upstream, whole bool) (client, sender *harness.Conn) {
	before := server.Metric("bytes_total", `direction="out"`)
	client, sender = server.Dial(), upstream.Accept()
	sender.Send(largeReply)
	if whole {
		sender.HalfClose()
	}
	harness.Eventually(t, "the reply to be in the client's socket", func() bool {
		return int(server.Metric("bytes_total", `direction="out"`)-before) >= len(largeReply)
	})
	return client, sender
}

// socketsSendingFIN counts the connections accepted at an address whose FIN has not been acknowledged.
func socketsSendingFIN(t *testing.T, address string) int {
	port, err := strconv.Atoi(harness.Port(address))
	harness.Must(t, err)
	const local, remote, state, finWait1 = 1, 2, 3, "04"
	peers := map[string]bool{} // a socket is listed twice if others open while the file is read
	for line := range strings.Lines(harness.ReadFile(t, "/proc/net/tcp") + harness.ReadFile(t, "/proc/net/tcp6")) {
		if fields := strings.Fields(line); fields[state] == finWait1 && strings.HasSuffix(fields[local], fmt.Sprintf(":%04X", port)) {
			peers[fields[remote]] = true
		}
	}
	return len(peers)
}

func eachTCPTransport(t *testing.T, test func(t *testing.T, transport harness.Transport)) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		if transport != harness.Unix {
			test(t, transport)
		}
	})
}

func TestStopLeavesAWholeReplyForTheKernelToDeliver(t *testing.T) {
	eachTCPTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream := harness.Listen(t, nil)
		server := serveWithGrace(t, transport, "100ms", "proxy "+upstream.Addr)
		whole, _ := download(t, server, upstream, true)
		closing, _ := download(t, server, upstream, true)
		closing.HalfClose()
		partial, _ := download(t, server, upstream, false)

		server.Stop()
		for _, client := range []*harness.Conn{whole, closing} {
			client.Expect(largeReply)
			client.ExpectEOF()
		}
		partial.ExpectReset()
	})
}

func TestAKillDuringTheDrainResetsAllButWholeReplies(t *testing.T) {
	eachTCPTransport(t, func(t *testing.T, transport harness.Transport) {
		upstream := harness.Listen(t, nil)
		server := serveWithGrace(t, transport, "1h", "proxy "+upstream.Addr)
		whole, _ := download(t, server, upstream, true)
		finishing, finisher := download(t, server, upstream, false)
		partial, sender := download(t, server, upstream, false)
		partial.Expect(largeReply)

		server.Signal(syscall.SIGTERM)
		server.WaitLog("waiting for open connections")
		finisher.HalfClose()
		harness.Eventually(t, "the FIN to be queued", func() bool { return socketsSendingFIN(t, server.Addr) == 2 })
		server.Signal(syscall.SIGKILL)
		harness.Eventually(t, "caddy to be gone", server.Exited)
		for _, client := range []*harness.Conn{whole, finishing} {
			client.Expect(largeReply)
			client.ExpectEOF()
		}
		partial.ExpectReset()
		sender.ExpectReset()
	})
}
