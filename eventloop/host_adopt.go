package eventloop

import (
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// Adopt makes a stream of a duplicate of a connection from package net, and calls
// accept with it on the loop. The caller closes conn, or keeps it for after
// [Host.Detach]. Any goroutine may call Adopt. When Listeners wait for descriptors, it goes
// on into half of the reserve for the rest of the program, and then fails with EMFILE.
//
// If the loop is stuck, or gets stuck before it has come to conn, one of standIns takes its place.
func (h *Host) Adopt(conn syscall.Conn, accept func(*Stream), standIns ...*Loop) error {
	l := (*Loop)(h)
	descriptors.Refresh()
	if !descriptors.Take(perClient, budget.FromReserve) {
		descriptors.AnnounceShortage()
		return errOverBudget
	}
	fd, err := duplicate(conn)
	if err != nil {
		descriptors.Release(perClient)
		return err
	}
	descriptors.AddSpares(1)
	sys.InlineUrgentData(fd)
	client := arrival{fd: fd, remote: sys.RemoteAddr(fd), accept: accept, standIns: standIns}
	if l.Stuck() {
		client.deal(nil, l)
	} else if !l.receive(client, false) {
		client.drop()
		return ErrCanceled
	}
	return nil
}

// Detach lets go of an adopted socket without ending its connection, and then
// calls done with the input that no Receiver consumed. If the connection breaks
// first, the stream closes as usual and done is not called. It cannot undo TLS,
// and filters end with it.
func (*Host) Detach(s *Stream, done func(unread []byte)) {
	if s.state == open {
		s.extra().linger.detached = done
		s.end(detaching, CauseHandedBack, nil)
	}
}

// Filtered reports whether a stream has a filter that has not been removed.
func (*Host) Filtered(s *Stream) bool {
	for t := range s.transports {
		if f, ok := t.(interface{ active() bool }); ok && f.active() {
			return true
		}
	}
	return false
}
