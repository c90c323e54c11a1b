package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/loophost"
)

// Host returns the loop's calls for the program that hosts handlers. A handler needs none of them.
func (l *Loop) Host() loophost.Loop[*Loop, *Stream, *Flow] { return (*loopHost)(l) }

type loopHost Loop

func (h *loopHost) TurnDuration() time.Duration {
	if since := h.workingSince.Load(); since != 0 {
		return clock.Now() - time.Duration(since)
	}
	return 0
}

func (*loopHost) OutOfDescriptors() bool {
	descriptors.Refresh()
	return descriptors.Room(budget.ForClient) < perClient
}

func (h *loopHost) Blame(f any) { (*Loop)(h).timeOrigin(f, noMethod) }

func (h *loopHost) ClosingStreams() (n int) {
	for s := range (*Loop)(h).eachStream {
		if s.state != open {
			n++
		}
	}
	return n
}

func (*loopHost) PeerClosedFirst(s *Stream) bool { return s.peerClosedFirst }
