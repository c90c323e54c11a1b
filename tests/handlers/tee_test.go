//go:build linux

package handlers_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTeeGivesEachBranchEveryByteAndTheClientNoneOfTheirReplies(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		primary, first, second := harness.Listen(t, harness.Echo), harness.Listen(t, nil), harness.Listen(t, nil)
		server := transport.Serve(t, fmt.Sprintf("@ssh ssh\nroute @ssh {\ntee {\nproxy %s\nproxy %s\n}\nproxy %s\n}", first.Addr, second.Addr, primary.Addr))
		client := server.Dial()
		harness.Must(t, harness.Exchange(client, "SSH-", "SSH-"))
		mirrors := []*harness.Conn{first.Accept(), second.Accept()}
		mirrors[0].Send(strings.Repeat("noise", 100_000))
		mirrors[1].HalfClose()
		harness.Must(t, harness.Transfer(client, 500_000, 1))

		for _, mirror := range mirrors { // which read only now that the client has gone
			mirror.Expect("SSH-")
			harness.Must(t, harness.ExpectRandom(mirror, 500_000, 1))
			mirror.Close()
		}
		server.WaitMetric(0, "upstream_connections", first.Addr)
		server.WaitMetric(0, "tee_cuts_total")
	})
}

func TestBranchThatFailsOrFallsBehindIsCutAndHarmsNobody(t *testing.T) {
	t.Parallel()
	primary, stalled := harness.Listen(t, harness.Echo), harness.Listen(t, nil)
	resetting := harness.Listen(t, func(conn net.Conn) {
		io.ReadFull(conn, make([]byte, 10))
		harness.Reset(conn)
	})
	server := harness.Serve(t, fmt.Sprintf("tee {\nproxy %s\nproxy %s\nproxy %s\n}\nproxy %s", harness.FreeAddr(t), resetting.Addr, stalled.Addr, primary.Addr))
	client := server.DialEcho("")
	harness.Must(t, harness.Exchange(client, "ten more bytes", "ten more bytes"))
	server.WaitMetric(2, "tee_cuts_total", `reason="failed"`)
	mirror := stalled.Accept()
	harness.Must(t, harness.Transfer(client, 20<<20, 2))
	server.WaitMetric(1, "tee_cuts_total", `reason="behind"`)
	server.WaitLog("a branch of tee was cut", "1 MiB behind")
	mirror.ExpectReset()
	server.WaitMetric(3, "tee_cuts_total")
}

func TestBranchKnowsTheClientAndSeesItsResetAsOne(t *testing.T) {
	t.Parallel()
	mirrors := harness.Listen(t, nil)
	server := harness.Serve(t, fmt.Sprintf("proxy_protocol\ntee {\nproxy %s {\nproxy_protocol v1\n}\n}\necho", mirrors.Addr))
	header := harness.ProxyHeaderFrom("192.0.2.1")
	client := server.DialEcho(header)
	mirror := mirrors.Accept()
	mirror.Expect(header + "hi")
	client.Reset()
	mirror.ExpectReset()
}

// This branch waits for nothing outside the loop, so only the loop's own order of work could leave it behind.
func TestBranchThatIsAlwaysReadyKeepsUpWithAClientAtFullSpeed(t *testing.T) {
	t.Parallel()
	sink := harness.Listen(t, func(conn net.Conn) { io.Copy(io.Discard, conn) })
	server := harness.Serve(t, "tee {\necho\n}\nproxy "+sink.Addr)
	client, piece := server.Dial(), strings.Repeat("x", 1<<20)
	for range 16 {
		client.Send(piece)
	}
	client.HalfClose()
	client.ExpectEOF()
	if cuts := server.Metric("tee_cuts_total"); cuts != 0 {
		t.Errorf("%v branches were cut", cuts)
	}
}
