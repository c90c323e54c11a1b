package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A Host is a loop as the program that hosts handlers sees it: one that shares
// sockets with package net, watches its loops, and drains them at its exit.
// A handler needs none of this.
type Host Loop

// Host returns the loop's calls for hosts.
func (l *Loop) Host() *Host { return (*Host)(l) }

// TurnDuration returns how long the current turn has lasted, or zero if the loop is waiting. Any goroutine may call it.
func (h *Host) TurnDuration() time.Duration {
	if since := h.workingSince.Load(); since != 0 {
		return clock.Now() - time.Duration(since)
	}
	return 0
}

// Blame has a [SlowCallbackError] name the function f, until the next Blame or
// the end of the callback. It is for a callback that calls its users' code.
func (h *Host) Blame(f any) { (*Loop)(h).timeOrigin(f, noMethod) }

// ClosingStreams returns how many streams have been closed and are still delivering their output.
func (h *Host) ClosingStreams() (n int) {
	for s := range (*Loop)(h).eachStream {
		if s.state != open {
			n++
		}
	}
	return n
}

// PeerClosedFirst reports, once a stream's output has been ended, whether the peer had ended its side by then.
func (*Host) PeerClosedFirst(s *Stream) bool { return s.peerClosedFirst }
