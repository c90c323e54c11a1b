package eventloop

import (
	"errors"
	"time"
)

// abandonedCheck is how often a stream that may have been abandoned is looked at. It is closed after two
// looks, which leaves time for a callback that is queued, or that a goroutine is about to post.
const abandonedCheck = 2 * time.Second

// ErrAbandoned is the detail of a close by [Options.CloseAbandoned].
var ErrAbandoned = errors.New("the peer has closed, and the stream has no receiver and nothing pending")

// watchIfUnread starts to look at an accepted stream whose peer has gone while nobody reads it, and so nobody is told.
func (s *Stream) watchIfUnread() {
	if s.receiver != nil || !s.loop.options.CloseAbandoned || s.origin == dialled || s.state != open {
		return
	}
	gone := s.PeerClosed() || s.input != flowing || s.broken()
	if gone && (s.rare == nil || !s.rare.mayBeAbandoned && !s.rare.isNetConn) {
		s.extra().mayBeAbandoned = true
		s.checkAbandonedLater(-1)
	}
}

// checkAbandonedLater is given how much had been written if the last look found nothing pending, and otherwise -1.
func (s *Stream) checkAbandonedLater(writtenBefore int64) {
	CallLater(s, abandonedCheck, func() {
		written := s.bytesOut + int64(s.Buffered())
		switch {
		case s.receiver != nil, s.relay != nil, s.rare.isNetConn:
			s.rare.mayBeAbandoned = false
		case s.scope.first != nil, s.hasOutput():
			s.checkAbandonedLater(-1)
		case written != writtenBefore:
			s.checkAbandonedLater(written)
		default:
			s.Abort(CauseHandlerError, ErrAbandoned)
		}
	})
}
