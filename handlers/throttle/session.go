package throttle

import (
	"math"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// A client may overdraw a total by half of how much less it has lately taken than the heaviest client.
	// So those that take most are refused first, at equal rates, and one that takes less than its share loses nothing.
	overdraft = 0.5

	// longestMemory bounds "lately", which is otherwise the time in which the total refills.
	longestMemory = time.Second
)

func init() { resume.Register("throttle", new(savedSession)) }

// HandleSession implements layer4.SessionHandler. A datagram cannot be held back at its sender, so the excess is dropped.
func (h *Handler) HandleSession(s *layer4.Session) {
	h.limits.apply(s)
	if h.Latency == 0 {
		s.Next()
	} else {
		eventloop.CallLater(s, time.Duration(h.Latency), s.Next)
	}
}

// apply returns nil if there is no limit.
func (l *limits) apply(s *layer4.Session) *udpClient {
	if l.read == (direction{}) && l.write == (direction{}) {
		return nil
	}
	client := l.clients.join(s, l)
	s.AddFilter(func(datagram []byte, toClient bool) bool {
		passed := client.pass(len(datagram), toClient, clock.Now())
		if !passed {
			s.Drop(drop.Throttled, 1)
		}
		return passed
	})
	resume.Add(s, sessionPart{l, client}, 1)
	return client
}

type sessionPart struct {
	limits *limits
	client *udpClient
}

// A savedSession has a session's limits, and how long its client's own buckets need to be full again.
type savedSession struct {
	Settings                settings
	ReadRefill, WriteRefill time.Duration
}

// Save implements resume.Part.
func (p sessionPart) Save() (resume.State, []*eventloop.Flow) {
	now := clock.Now()
	return &savedSession{p.limits.settings, p.client.read.refillTime(now), p.client.write.refillTime(now)}, nil
}

// Resume implements resume.State. The session shares the totals of the running config, if that has the same.
func (saved *savedSession) Resume(r *root.Root, s *layer4.Session, _ []*eventloop.Flow) error {
	l := newLimits(r, saved.Settings)
	s.OnClose(func(eventloop.Cause, error) { l.release() })
	client, now := l.apply(s), clock.Now()
	client.mutex.Lock()
	defer client.mutex.Unlock()
	client.read.refillBy(now + saved.ReadRefill)
	client.write.refillBy(now + saved.WriteRefill)
	return nil
}

// A udpClient is one client address and port, which may have several sessions at once, or one after another.
type udpClient struct {
	mutex       sync.Mutex // its sessions are on one loop, unless they are to several of the server's addresses
	read, write datagramMeter

	// Its shard's mutex guards these.
	sessions int
	expiring bool
}

func (c *udpClient) pass(size int, toClient bool, now time.Duration) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if toClient {
		return c.write.pass(size, now)
	}
	return c.read.pass(size, now)
}

// settledAt returns the time from which it does not differ from a new client.
func (c *udpClient) settledAt() time.Duration {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return max(c.read.settledAt(), c.write.settledAt())
}

// A datagramMeter applies a direction's limits to one client.
type datagramMeter struct {
	own   bucket // with no limit, if there is none
	total *bucket

	taken fading // from the total
}

func (m *datagramMeter) memory() time.Duration {
	return min(m.total.cost(m.total.Burst), longestMemory)
}

// pass counts a datagram, if there is room for it. One that is larger than the burst needs a full bucket.
func (m *datagramMeter) pass(size int, now time.Duration) bool {
	if m.own.limit != nil && m.own.available(now) < min(size, m.own.Burst) {
		return false
	}
	if m.total != nil {
		memory := m.memory()
		taken, heaviest := m.taken.at(now, memory), fading(m.total.heaviest.Load())
		if m.total.available(now)+int(overdraft*(heaviest.at(now, memory)-taken)) < min(size, m.total.Burst) {
			return false
		}
		m.taken = newFading(taken+float64(size), now, memory)
		if m.taken > heaviest {
			m.total.heaviest.Store(int64(m.taken)) // if another loop's is lost, its next datagram mends that
		}
		m.total.take(size, now)
	}
	if m.own.limit != nil {
		m.own.take(size, now)
	}
	return true
}

func (m *datagramMeter) refillTime(now time.Duration) time.Duration {
	return max(time.Duration(m.own.fullAt.Load())-now, 0)
}

// refillBy never adds to the bucket, which the client's other sessions may have used since.
func (m *datagramMeter) refillBy(at time.Duration) {
	m.own.fullAt.Store(max(m.own.fullAt.Load(), int64(at)))
}

func (m *datagramMeter) settledAt() time.Duration {
	return max(time.Duration(m.own.fullAt.Load()), time.Duration(m.taken))
}

// A fading is a number of bytes that decays exponentially. It is kept as the time at which
// one byte is left, so that two compare as their amounts do, and loops can share one without a lock.
type fading time.Duration

func newFading(bytes float64, now, memory time.Duration) fading {
	return fading(now + time.Duration(math.Log(max(bytes, 1))*float64(memory)))
}

func (f fading) at(now, memory time.Duration) float64 {
	if time.Duration(f) <= now {
		return 0
	}
	return math.Exp(float64(time.Duration(f)-now) / float64(memory))
}
