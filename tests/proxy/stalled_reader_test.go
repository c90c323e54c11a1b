//go:build linux

package proxy_test

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// After a read of the large size, the proxy splices the next. After one of the small size, it copies.
const smallPiece, largePiece = 8 << 10, 33 << 10

// unixProxy has sockets whose buffers fill at the same byte each time, and one loop, so one pool of pipes.
func unixProxy(t *testing.T) proxyRig {
	upstream := harness.ListenOn(t, harness.UnixAddr(t), nil, nil)
	rig := proxyRig{Server: harness.Unix.Serve(t, "close"), upstream: upstream}
	rig.Reload(harness.WithGlobalOptions("ioloop {\nloops 1\n}", rig.Config("proxy "+upstream.Addr)))
	return rig
}

// sendUntilStalled has an upstream send pieces until the proxy holds some that the client has no room for.
func sendUntilStalled(rig proxyRig, server *harness.Conn, size int) string {
	delivered := func() int { return int(rig.Metric("bytes_total", `direction="out"`)) }
	var sent strings.Builder
	for before := delivered(); delivered()-before == sent.Len(); {
		piece := strings.Repeat(string(rune('a'+sent.Len()/size%26)), size)
		server.SendApart(piece)
		sent.WriteString(piece)
	}
	return sent.String()
}

func TestSplicedBytesDoNotOvertakeCopiedOnes(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	client, server := rig.connect()
	sent, large := sendUntilStalled(rig, server, smallPiece), strings.Repeat("L", largePiece)
	server.Send(large)
	server.Send("last")
	client.Expect(sent + large + "last")
}

func TestWhatAStalledClientLeavesInAPipeReachesNobodyElse(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	stalled, itsServer := rig.connect()
	client, server := rig.connect()
	sendUntilStalled(rig, itsServer, largePiece)
	stalled.Close()
	itsServer.ExpectClosed()

	large := strings.Repeat("L", largePiece)
	server.SendApart(large)
	server.SendApart("spliced")
	client.Expect(large + "spliced")
}

func TestAReplyThatEndsWhileTheClientIsStalledArrivesWhole(t *testing.T) {
	t.Parallel()
	rig := unixProxy(t)
	client, server := rig.connect()
	client.HalfClose()
	server.ExpectEOF()
	sent := sendUntilStalled(rig, server, smallPiece)

	server.Close()
	rig.ExpectIdle()
	client.Expect(sent)
	client.ExpectEOF()
	awaitUpstreamMetric(t, rig.Caddy, "connections", rig.upstream.Addr, "0")
}
