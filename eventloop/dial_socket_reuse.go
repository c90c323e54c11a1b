package eventloop

import (
	"net/netip"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// mostBytesAsNew is what a socket may have carried. The kernel enlarges the buffers of one that carries more, for good.
const mostBytesAsNew = 32 << 10

// spentSockets are dialled TCP sockets whose connections are over: both FINs have been acknowledged, and the port is free.
// To connect one again saves making, tuning, watching and closing a socket. The new connection has a new port. Its
// sequence numbers go on from the last one's, so a socket is used again only for the peer that has seen those.
type spentSockets struct {
	list    []spentSocket
	closing *Timer
}

// A spentSocket keeps its slot and its place in epoll, and has an optional descriptor of the budget.
type spentSocket struct {
	remote netip.AddrPort
	fd     int32
	slot   slot
}

// reusesSockets reports whether an attempt's socket is like any other to its peer, which one that is bound is not.
func (a *attempt) reusesSockets() bool {
	return a.remote.IsValid() && a.remote.Addr().Zone() == "" && len(a.dial.LocalAddrs) == 0
}

// isSpent reports whether a closing stream's connection is over, and its socket fit for another.
func (s *Stream) isSpent() bool {
	l := s.loop
	ended := s.state == closing && s.fin == finRead && s.output == outputEnded
	if !ended || s.fd == noSocket || !l.watched.at(s.slot).reusable || l.exiting.Load() {
		return false
	}
	return s.bytesIn+s.bytesOut <= mostBytesAsNew && s.transport.unacknowledged() == 0
}

// keep reports whether it has taken the socket of a stream that is spent.
func (sockets *spentSockets) keep(s *Stream) bool {
	l := s.loop
	if len(sockets.list) == maxSpareSockets || !descriptors.Take(1, budget.Optional) {
		return false
	}
	sockets.list = append(sockets.list, spentSocket{s.RemoteAddr(), s.fd, s.slot})
	entry := l.watched.at(s.slot)
	entry.watcher, entry.needsKeepAlive = ignoredEvents{}, false
	if sockets.closing == nil {
		sockets.closing = CallLater(&l.internal, spareSocketLife, func() { sockets.closeAll(l) })
	}
	return true
}

// reuse starts the attempt on a spent socket, and reports whether there was one that would do.
func (sockets *spentSockets) reuse(a *attempt) bool {
	at := len(sockets.list) - 1
	for at >= 0 && sockets.list[at].remote != a.remote {
		at--
	}
	if at < 0 {
		return false
	}
	l, socket := a.dial.loop, sockets.list[at]
	sockets.list = slices.Delete(sockets.list, at, at+1)
	if sys.ReconnectTCP(int(socket.fd), a.remote) != nil { // a new socket meets any error that matters
		socket.close(l)
		return false
	}
	descriptors.Release(1) // the attempt has its own
	a.fd, a.slot, a.reused = socket.fd, socket.slot, true
	l.watched.at(a.slot).watcher = a
	return true
}

// hasStaleEvent detects the end of the socket's last connection, polled before the attempt began.
// It is for a socket that holds no error, without which a new connection cannot hang up so soon.
func (a *attempt) hasStaleEvent() bool {
	return a.reused && a.flags&sys.HungUp != 0
}

func (socket spentSocket) close(l *Loop) {
	l.forget(socket.slot)
	sys.Close(int(socket.fd))
	descriptors.Release(1)
}

func (sockets *spentSockets) closeAll(l *Loop) {
	for _, socket := range sockets.list {
		socket.close(l)
	}
	sockets.list, sockets.closing = sockets.list[:0], nil
}
