package eventloop

import (
	"fmt"
	"time"
)

// filterTime is ample for output filters that hold nothing back.
const filterTime = 50 * time.Millisecond

// A peerWatch is for the few streams that guard against a slow peer, or wait for its close.
type peerWatch struct {
	outputLimit int
	recheck     *Timer
	closed      *Future[struct{}]
}

func (s *Stream) peerWatch() *peerWatch {
	if s.extra().peer == nil {
		s.rare.peer = new(peerWatch)
	}
	return s.rare.peer
}

// SetOutputLimit sets how much output may wait for the peer before the stream is reset with
// [CauseTooLarge]. It is for a writer that cannot wait for Drain, such as one that broadcasts.
// What the kernel holds does not count. Zero, the default, means no limit.
func (s *Stream) SetOutputLimit(limit int) {
	s.loop.checkCaller()
	if limit < 0 {
		panic("an output limit cannot be negative; 0 means no limit")
	}
	s.peerWatch().outputLimit = limit
}

// checkOutputLimit does not hold against the peer what waits only for the end of the turn, or for a filter to run.
func (s *Stream) checkOutputLimit() {
	w := s.rare.peer
	if !s.overOutputLimit() {
		return
	}
	s.sendOutput()
	if s.full {
		s.enforceOutputLimit()
	} else if w.recheck == nil {
		w.recheck = CallLater(s, filterTime, func() {
			w.recheck = nil
			s.enforceOutputLimit()
		})
	}
}

func (s *Stream) overOutputLimit() bool {
	limit := s.rare.peer.outputLimit
	return limit > 0 && s.Buffered() > limit
}

func (s *Stream) enforceOutputLimit() {
	if s.overOutputLimit() {
		s.Reset(CauseTooLarge, fmt.Errorf("over %d bytes of output are waiting for a peer that reads too slowly", s.rare.peer.outputLimit))
	}
}

// WaitPeerClose returns a Future that is done once the peer has ended its side, or the
// stream has closed. It consumes no input, and does not wait for input to be read,
// unless there is so much that TCP holds the peer back.
func (s *Stream) WaitPeerClose(owner Owner) *Future[struct{}] {
	s.loop.checkCaller()
	w := s.peerWatch()
	if w.closed == nil {
		w.closed = NewFuture[struct{}](s)
		s.notePeerClose()
	}
	gone := NewFuture[struct{}](owner)
	follow(gone, w.closed, func() { gone.SetResult(struct{}{}) })
	return gone
}

func (s *Stream) notePeerClose() {
	if s.rare != nil && s.rare.peer != nil && s.rare.peer.closed != nil && (s.PeerClosed() || s.input != flowing || s.broken()) {
		s.rare.peer.closed.SetResult(struct{}{})
	}
}
