package eventloop

import (
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	maxSpareSockets = 64 // of each IP version, on one loop
	spareSocketLife = 250 * time.Millisecond
)

// spareSockets are those of closed flows, disconnected and so without a port. To connect one again, which gives it a
// new random port, saves a fifth of what a query and its answer cost: making, watching and closing a socket.
type spareSockets struct {
	byVersion [2][]spareSocket
	closing   *Timer
}

// A spareSocket keeps its slot, its place in epoll and its descriptor of the budget.
type spareSocket struct {
	fd   int32
	slot slot
}

// ignoredEvents watches a spare socket.
type ignoredEvents struct{}

func (ignoredEvents) notice(sys.Flags)    {}
func (ignoredEvents) run()                {}
func (ignoredEvents) blame() (Owner, any) { return nil, nil }

func (s *spareSockets) listFor(remote netip.AddrPort) *[]spareSocket {
	if remote.Addr().Is4() {
		return &s.byVersion[0]
	}
	return &s.byVersion[1]
}

// keep reports whether it has taken a closed flow's socket. It takes only one that is as new.
func (s *spareSockets) keep(f *Flow) bool {
	l, list := f.home.loop, s.listFor(f.RemoteAddr())
	asNew := !f.reader.bound && f.traffic <= datagramsBeforeTuning && f.reader.kernelDrops == 0
	if !asNew || l.root.ended || len(*list) == maxSpareSockets || !flowBudget.roomForSpare() || sys.Disconnect(int(f.reader.fd)) != nil {
		return false
	}
	*list = append(*list, spareSocket{f.reader.fd, f.reader.slot})
	l.watched.at(f.reader.slot).watcher, f.reader.fd = ignoredEvents{}, -1
	flowBudget.keepSpare()
	if s.closing == nil {
		s.closing = CallLater(&l.internal, spareSocketLife, func() { s.closeAll(l) })
	}
	return true
}

// reuse connects a spare socket, and reports whether there was one that would do.
func (s *spareSockets) reuse(l *Loop, remote netip.AddrPort) (_ spareSocket, ok bool) {
	list := s.listFor(remote)
	last := len(*list) - 1
	if last < 0 || flowBudget.takePort(wholePort) != nil {
		return spareSocket{}, false
	}
	spare := (*list)[last]
	*list = (*list)[:last]
	flowBudget.spares.Add(-1)
	// What came for its last flow, before it was disconnected, must not reach the next.
	if !sys.NothingQueued(int(spare.fd)) || sys.Reconnect(int(spare.fd), remote) != nil {
		spare.close(l, wholePort)
		return spareSocket{}, false
	}
	return spare, true
}

func (s spareSocket) close(l *Loop, share portShare) {
	l.forget(s.slot)
	sys.Close(int(s.fd))
	flowBudget.release(share)
}

func (s *spareSockets) closeAll(l *Loop) {
	s.closing = nil
	for version, list := range s.byVersion {
		for _, spare := range list {
			flowBudget.spares.Add(-1)
			spare.close(l, 0)
		}
		s.byVersion[version] = list[:0]
	}
}
