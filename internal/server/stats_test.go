//go:build linux

package server_test

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func TestStatsCountEachConnectionOnceWhileOthersClose(t *testing.T) {
	stopAtEnd(t)
	const clients = 1000 // for several turns of a scan
	path := filepath.Join(t.TempDir(), "a")
	loadEcho(t, 1, 0, path)
	var conns []net.Conn
	for range clients {
		conns = append(conns, echoed(t, path))
	}

	// In every turn, one closes at each end of the list.
	loop := layer4.Loops()[0]
	var closeOne func()
	closeOne = func() {
		if len(conns) > 0 {
			conns[0].Close()
			conns[len(conns)-1].Close()
			conns = conns[1 : len(conns)-1]
			eventloop.CallSoon(loop, closeOne)
		}
	}
	loop.Post(closeOne)
	for open := int64(clients); open > 0; {
		for _, server := range server.Of(root.Process()).ReadStats().Servers {
			if server.Name != "unix/"+path {
				continue
			}
			if open = server.Open; server.Total != clients || server.BytesIn != clients {
				t.Fatalf("with %d open: %d connections and %d bytes, want %d of each", open, server.Total, server.BytesIn, clients)
			}
		}
	}
}
