package eventloop

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// findShare is how many sockets FindDialled looks at in one turn.
const findShare = 512

// A Peer is a client as a server in this process sees it.
type Peer struct {
	// From is the client's address, and Port the server's.
	From netip.AddrPort
	Port uint16
	UDP  bool
	// Path is the server's, if that is a Unix socket. Its clients have no names, so any of them is this one.
	Path string
}

// FindDialled tells done whether the peer is a stream or a flow that this loop has dialled. It may take several turns.
func (h *Host) FindDialled(peer Peer, done func(found bool)) { (*Loop)(h).findDialled(peer, 1, done) }

func (l *Loop) findDialled(peer Peer, at slot, done func(found bool)) {
	for end := at + findShare; at < end; at++ {
		if at > l.watched.last {
			done(false)
			return
		}
		if peer.is(l.watched.at(at).watcher) {
			done(true)
			return
		}
	}
	CallSoon(l, func() { l.findDialled(peer, at, done) })
}

// is compares the server's port first, because a stream's own address costs a system call.
func (p Peer) is(w watcher) bool {
	switch w := w.(type) {
	case *readyFlow:
		f := (*Flow)(w)
		return p.UDP && f.RemoteAddr().Port() == p.Port && p.isFrom(f.LocalAddr())
	case *Stream:
		if p.UDP || w.origin != dialled || w.RemoteAddr().Port() != p.Port {
			return false
		}
		if w.isUnix() {
			return sys.RemotePath(int(w.fd)) == p.Path
		}
		return p.isFrom(w.LocalAddr())
	}
	return false
}

func (p Peer) isFrom(own netip.AddrPort) bool {
	return own.Port() == p.From.Port() && own.Addr().Unmap().WithZone("") == p.From.Addr().Unmap().WithZone("")
}

// RelayedTo returns the stream that [Relay] has joined s to, or nil.
func (*Host) RelayedTo(s *Stream) *Stream { return s.partner() }
