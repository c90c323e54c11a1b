package page

import (
	"context"
	"net"
	"net/http"
	"net/netip"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/loophost"
)

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// peersOf returns the other end of a request's socket, and the client of its PROXY header if it has one.
// Either may be one of our own connections.
func peersOf(r *http.Request) []loophost.Peer {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	named := peerAt(r.RemoteAddr, local)
	conn, ok := r.Context().Value(connKey{}).(net.Conn)
	if !ok { // HTTP/3
		return []loophost.Peer{named}
	}
	socket := caddycompat.Socket(conn)
	direct := peerAt(socket.RemoteAddr().String(), socket.LocalAddr())
	if direct.Path != "" {
		direct.PID = peerPID(socket)
	}
	if direct.From == named.From {
		return []loophost.Peer{direct}
	}
	direct.Forwarded = true
	return []loophost.Peer{direct, named}
}

func peerAt(remote string, local net.Addr) loophost.Peer {
	peer := loophost.Peer{PID: loophost.AnyProcess}
	peer.From, _ = netip.ParseAddrPort(remote) // a Unix socket's client has no address
	switch local := local.(type) {
	case *net.TCPAddr:
		peer.Port = uint16(local.Port)
	case *net.UDPAddr:
		peer.Port, peer.UDP = uint16(local.Port), true
	case *net.UnixAddr:
		peer.Path = local.Name
	}
	return peer
}
