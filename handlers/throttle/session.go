package throttle

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// HandleSession implements layer4.SessionHandler. A datagram cannot be held back at its sender, so the excess is dropped.
func (h *Handler) HandleSession(s *layer4.Session) {
	read, write := h.read.newMeter(), h.write.newMeter()
	s.AddFilter(func(datagram []byte, toClient bool) bool {
		m := read
		if toClient {
			m = write
		}
		passed := m.pass(len(datagram), clock.Now())
		if !passed {
			s.Drop(eventloop.DropThrottled, 1)
		}
		return passed
	})
	if h.Latency == 0 {
		s.Next()
	} else {
		eventloop.CallLater(s, time.Duration(h.Latency), s.Next)
	}
}

// pass counts a datagram, if there is room for it. One that is larger than the burst needs a full bucket.
func (m *meter) pass(size int, now time.Duration) bool {
	hasRoom := func(b *bucket) bool { return b == nil || b.limit == nil || b.available(now) >= min(size, b.burst) }
	if !hasRoom(&m.own) || !hasRoom(m.total) {
		return false
	}
	m.spend(size, now)
	return true
}
