package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/sys"

// ResetIfKilled prepares the loop's streams, and any later ones, for the end of the process. If that
// comes suddenly, the kernel resets those whose output has not ended, which would otherwise look whole.
func (l *Loop) ResetIfKilled() {
	l.exiting.Store(true)
	for s := range l.eachStream {
		if s.output != outputEnded {
			sys.ResetOnClose(int(s.fd))
		}
	}
}

func (h *loopHost) ResetStuckIfKilled() {
	l := (*Loop)(h)
	if !l.Stuck() {
		return
	}
	l.exiting.Store(true)
	// Only the loop may read its own table of streams, so the kernel is asked for epoll's.
	sockets := l.poller.Watched()
	if fd := l.admission.fd.Load(); fd != 0 {
		sockets = append(sockets, int(fd))
	}
	for _, fd := range sockets {
		if sys.CanStillSend(fd) {
			sys.ResetOnClose(fd)
		}
	}
}

// ResetStreams closes every stream of the loop now. Those whose output has ended, and is all
// in the kernel, are left for the kernel to deliver. The others are reset.
func (l *Loop) ResetStreams(cause Cause) {
	for s := range l.eachStream { // first, because a reset goes on to the other stream of a relay
		s.leaveIfWhole(cause)
	}
	for s := range l.eachStream {
		s.Reset(cause, nil)
	}
}

func (s *Stream) leaveIfWhole(cause Cause) {
	if conn, ok := s.receiver.(*netConn); ok {
		conn.endOutput() // its Post may not have run yet
	}
	if s.output == writable || s.state == resetting {
		return
	}
	s.sendOutput()
	if s.hasOutput() || s.broken() {
		return
	}
	s.Abort(cause, nil)
	s.state = closing
	s.setCause(cause, nil)
	s.sendFIN()
	const mostReads = 32 // what a receive buffer can hold; a peer that goes on sending is reset in any case
	for range mostReads {
		if !s.dropInput() {
			break
		}
	}
	s.release()
}
