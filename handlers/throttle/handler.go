package throttle

import (
	"math"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// fullPortions is how many connections can wait for a whole portion of a total. More get less each, so that none waits long.
	fullPortions = 8
	// largePiece is a read or write after which more is likely. A fast rate's portion takes several.
	largePiece = 16 << 10
	// firstReservation doubles for as long as a client uses all of it, so that quiet clients hold up little.
	firstReservation = 512
)

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	if h.limits.read != (direction{}) || h.Latency > 0 {
		m := h.limits.read.newMeter()
		m.notBefore = clock.Now() + time.Duration(h.Latency)
		remove := c.FilterInput(m.filter(c))
		if h.limits.read == (direction{}) {
			eventloop.CallLater(c, time.Duration(h.Latency), remove) // so that the input can be spliced
		}
	}
	if h.limits.write != (direction{}) {
		c.FilterOutput(h.limits.write.newMeter().filter(c))
	}
	c.Next()
}

// A meter applies a direction's limits to one client.
//
// While the total is short, clients reserve equal portions of it in turn, and so share it evenly.
type meter struct {
	own       bucket // with no limit, if there is none
	total     *bucket
	reserved  int
	used      int // of the latest reservation
	notBefore time.Duration
}

func (d direction) newMeter() *meter { return &meter{own: bucket{limit: d.each}, total: d.total} }

func (m *meter) filter(c *layer4.Conn) eventloop.Filter {
	if m.total != nil {
		c.OnClose(func(eventloop.Cause, error) { m.spend(0, clock.Now()) })
	}
	return eventloop.Filter{
		Allow: func() (int, time.Duration) { return m.allow(clock.Now()) },
		Data: func(p []byte) []byte {
			m.spend(len(p), clock.Now())
			return p
		},
	}
}

func (m *meter) allow(now time.Duration) (bytes int, wait time.Duration) {
	if now < m.notBefore {
		return 0, m.notBefore - now
	}
	bytes = math.MaxInt
	if m.own.limit != nil {
		bytes = m.own.available(now)
		if bytes < min(m.own.portion(), 4*largePiece) {
			return 0, m.own.waitFor(m.own.portion(), now)
		}
	}
	switch {
	case m.total == nil:
		return bytes, 0
	case m.reserved > 0:
		return m.reserved, 0
	case m.total.available(now) >= m.total.portion():
		return min(bytes, m.total.portion()), 0
	}
	portion := m.total.portion()
	share := portion*fullPortions/int(m.total.waiting.Add(1)) + 1
	m.reserved, m.used = min(bytes, portion, share, max(2*m.used, firstReservation)), 0
	m.total.take(m.reserved, now)
	m.notBefore = now + m.total.waitFor(0, now)
	return m.allow(now)
}

// spend counts bytes that have passed, and gives back the rest of a reservation unless more is likely.
func (m *meter) spend(bytes int, now time.Duration) {
	if m.own.limit != nil {
		m.own.take(bytes, now)
	}
	switch {
	case m.total == nil:
	case m.reserved == 0:
		m.used = bytes
		m.total.take(bytes, now)
	case bytes >= largePiece && bytes < m.reserved:
		m.reserved, m.used = m.reserved-bytes, m.used+bytes
	default:
		m.total.take(bytes-m.reserved, now)
		m.reserved, m.used = 0, m.used+bytes
		m.total.waiting.Add(-1)
	}
}
