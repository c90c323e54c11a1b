//go:build linux

package tests

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A byte that reaches a closed socket makes the kernel reset it, and drop what it has yet to send.
func TestAClientThatSendsAfterOurCloseStillGetsEveryAnswer(t *testing.T) {
	t.Parallel()
	const lines = 64 << 10 // more than the client's kernel takes, and less than ours
	server, want := harness.Serve(t, "reverse_echo lines"), strings.Repeat("gfedcba\n", lines)+"tixe\n"
	client := server.Dial()
	client.Send(strings.Repeat("abcdefg\n", lines) + "exit\n")
	server.WaitMetric(float64(len(want)), "bytes_total", `direction="out"`)

	client.Send("late\n")
	client.Expect(want)
	client.ExpectEOF()
}

// After a read of the large size, the proxy splices the next. After one of the small size, it copies.
const smallPiece, largePiece = 8 << 10, 33 << 10

// unixProxy has sockets whose buffers fill at the same byte each time, and one loop, so one pool of pipes.
func unixProxy(t *testing.T) proxyRig {
	upstream := harness.ListenOn(t, harness.UnixAddr(t), nil, nil)
	rig := proxyRig{Server: harness.Unix.Serve(t, "close"), upstream: upstream}
	rig.Reload(withGlobalOptions("ioloop {\nloops 1\n}", rig.Config("proxy "+upstream.Addr)))
	return rig
}

// sendUntilStalled has an upstream send pieces until the proxy holds some that the client has no room for.
func sendUntilStalled(t *testing.T, rig proxyRig, server *harness.Conn, size int) string {
	delivered := func() int { return int(rig.Metric("bytes_total", `direction="out"`)) }
	var sent strings.Builder
	for before := delivered(); delivered()-before == sent.Len(); {
		piece := strings.Repeat(string(rune('a'+sent.Len()/size%26)), size)
		sendApart(t, server, piece)
		sent.WriteString(piece)
	}
	return sent.String()
}

func TestSplicedBytesDoNotOvertakeCopiedOnes(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	client, server := rig.connect()
	sent, large := sendUntilStalled(t, rig, server, smallPiece), strings.Repeat("L", largePiece)
	sendApart(t, server, large)
	sendApart(t, server, "last")
	client.Expect(sent + large + "last")
}

func TestWhatAStalledClientLeavesInAPipeReachesNobodyElse(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	stalled, itsServer := rig.connect()
	client, server := rig.connect()
	sendUntilStalled(t, rig, itsServer, largePiece)
	stalled.Close()
	itsServer.ExpectClosed()

	large := strings.Repeat("L", largePiece)
	sendApart(t, server, large)
	sendApart(t, server, "spliced")
	client.Expect(large + "spliced")
}

func TestAReplyThatEndsWhileTheClientIsStalledArrivesWhole(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	client, server := rig.connect()
	client.HalfClose()
	server.ExpectEOF()
	sent := sendUntilStalled(t, rig, server, smallPiece)

	server.Close()
	awaitUpstreamMetric(t, rig.Caddy, "connections", rig.upstream.Addr, "0")
	client.Expect(sent)
	client.ExpectEOF()
}
