package eventloop

import (
	"errors"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	// spliceSize is the read from which splicing is cheaper than copying.
	spliceSize = 32 << 10
	// smallSplices in a row end a transfer. Fewer only show that we have caught up with the sender.
	smallSplices = 8
)

// Relay joins two streams of one loop: each one's input, starting with what its
// last Receiver left, is the other's output, at the pace of the slower. The end
// of one direction is passed on and leaves the other open; both streams close
// when both directions have ended. If either is cut, so is the other.
func Relay(a, b *Stream) {
	a.sink, b.sink = b, a
	a.splicesLeft, b.splicesLeft = 0, 0
	a.SetReceiver(relay{})
	b.SetReceiver(relay{})
	for _, s := range [...]*Stream{a, b} {
		if s.state != open {
			s.endRelay()
		}
	}
}

type relay struct{}

func (relay) OnData(s *Stream, in []byte) int {
	if len(in) >= spliceSize && s.tls == nil && s.sink.tls == nil {
		s.splicesLeft = smallSplices
	}
	s.sink.Write(in)
	return len(in)
}

func (relay) OnEOF(s *Stream, _ []byte) {
	other := s.sink
	other.closeWrite(!s.MissingCloseNotify())
	if other.toldEOF {
		s.Close()
	}
}

// partner returns the stream that s is relayed to, if any.
func (s *Stream) partner() *Stream {
	if s.sink == s {
		return nil
	}
	return s.sink
}

// endRelay ends the stream that s, which has just ended, is relayed to.
func (s *Stream) endRelay() {
	other := s.partner()
	if other == nil || other.state != open {
		return
	}
	if s.rare != nil && s.rare.idle.timeout > 0 {
		other.SetIdleTimeout(s.rare.idle.timeout) // ours no longer bounds its wait for a slow reader
	}
	switch cause, err := s.Cause(); {
	case s.state == closing && s.toldEOF && other.toldEOF:
		other.Close()
	case s.state == resetting:
		other.Reset(cause, err)
	default:
		other.Abort(CauseUpstreamCut, err)
	}
}

// splice moves input to the sink without copying it, and reports whether that took the place of a read.
func (s *Stream) splice() bool {
	sink := s.sink
	if s.splicesLeft == 0 || s.urgent || s.broken() || s.receiver != (relay{}) || sink.hasOutput() || !sink.takesOutput() {
		return false
	}
	p := s.loop.pipes.get(s.loop)
	if p == nil {
		return false
	}
	// Unlike a short read, a short splice does not show that the socket is empty.
	n, err := sys.Splice(int(s.fd), p.w, sys.PipeSize)
	if n == 0 {
		s.loop.pipes.put(s.loop, p)
		if wouldBlock(err) {
			s.readable = false
			return true
		}
		if err != nil {
			s.breakWith(err)
		}
		return false // a read tells how the input ended
	}
	s.bytesIn += int64(n)
	s.moved()
	if s.splicesLeft--; n >= spliceSize {
		s.splicesLeft = smallSplices
	}
	p.held, sink.pipe = n, p
	sink.flush()
	return true
}

func (s *Stream) flushPipe() {
	for s.pipe != nil && !s.full {
		p := s.pipe
		n, err := sys.Splice(p.r, int(s.fd), p.held)
		// A splice that meets a reset midway drops the error, and the next would make it seem to follow a FIN.
		if err != nil && !s.peerClosed && errors.Is(err, syscall.EPIPE) {
			err = syscall.ECONNRESET
		}
		if p.held -= n; p.held == 0 {
			s.loop.pipes.put(s.loop, p)
			s.pipe = nil
		}
		s.noteSent(n, err)
	}
}
