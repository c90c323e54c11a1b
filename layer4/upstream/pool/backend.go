package pool

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/health"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/metrics"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/preconnect"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/queue"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// A backend is what the process knows about an address, whichever configs and pools name it.
type backend struct {
	registry    *Registry
	name        string
	created     time.Duration
	joinedAt    time.Duration              // zero unless it joined upstreams that were serving
	lastWorking atomic.Pointer[netip.Addr] // of a host name's addresses
	lastReply   atomic.Int64               // to any UDP session
	stats       *metrics.Stats

	// A change of the seats, or of their members, needs this lock and the registry's. A loop takes it only when something has changed.
	lock  sync.Mutex
	seats map[Place]*seat

	// Guarded by the registry's lock.
	counts  []*count
	testers map[*health.Tester]int // with how many members use each
}

// A seat is an address in one pool. It lasts through reloads, for as long as it has a member or a connection.
type seat struct {
	backend *backend
	place   Place
	count   *count
	leases  atomic.Int64
	current atomic.Pointer[member] // the running config's, or nil
	tracked layer4.PerLoop[trackedClients]

	// Guarded by the backend's lock.
	members  []*member
	draining bool
	readyAt  time.Duration // when it last stopped draining
	away     bool          // it has been out of the pool, or had weight 0, since it was last available
	returned time.Duration // when that last ended
}

// A count has an address's connections in one declared pool, or in all the pools that have no name.
type count struct {
	open   limits.Count // with those that are being dialled, and those of old processes
	wanted atomic.Bool  // a client has found it full
	queue  queue.Queue  // of sticky clients, which can go nowhere else
	room   *preconnect.Room

	pool    string
	foreign int64 // those of old processes; guarded by the registry's lock
}

// full, when it says yes, has the next release call the clients that are waiting.
func (c *count) full(limit int) bool {
	if c.open.Load() < int64(limit) {
		return false
	}
	c.wanted.Store(true)
	return c.open.Load() >= int64(limit)
}

func (b *backend) release(c *count, n int64) {
	c.open.Add(-n)
	if c.wanted.Load() && c.wanted.Swap(false) {
		c.queue.CallNext()
		b.eachMember(func(m *member) { m.pool.live.queue.CallNext() })
	}
}

func (b *backend) eachMember(f func(*member)) {
	b.lock.Lock()
	defer b.lock.Unlock()
	for _, s := range b.seats {
		for _, m := range s.members {
			f(m)
		}
	}
}

// healthChanged tells the members that a tester judges, and logs the change in each one's pool.
func (b *backend) healthChanged(t *health.Tester, change health.Change) {
	b.eachMember(func(m *member) {
		if m.health != t {
			return
		}
		m.refresh()
		if change.Text != "" && m.pool.phase.Load() <= running {
			m.pool.log.Log(change.Level, "upstream "+b.name+" "+change.Text, b.logField(), zap.Error(change.Why))
		}
		m.closeIfUnhealthy()
	})
}

func (b *backend) logField() zap.Field { return zap.String("upstream", b.name) }

// seatFor is called with both locks.
func (b *backend) seatFor(place Place) *seat {
	if b.seats[place] == nil {
		b.seats[place] = &seat{backend: b, place: place, count: b.countFor(place.Pool)}
	}
	return b.seats[place]
}

// countFor is called with the registry's lock.
func (b *backend) countFor(pool string) *count {
	if i := slices.IndexFunc(b.counts, func(c *count) bool { return c.pool == pool }); i >= 0 {
		return b.counts[i]
	}
	c := &count{pool: pool}
	c.room = preconnect.NewRoom(&c.open.Int64)
	b.counts = append(b.counts, c)
	return c
}

// connections returns those in one declared pool, or for "" all. Call it with the registry's lock.
func (b *backend) connections(pool string) (n int) {
	for _, c := range b.counts {
		if pool == "" || c.pool == pool {
			n += int(c.open.Load())
		}
	}
	return n
}

// elect finds the seat's current member. Call it with the backend's lock.
func (s *seat) elect() {
	var current *member
	for _, m := range s.members {
		if !m.pool.Replaced() && (current == nil || m.pool != current.pool || !current.closesIfUnhealthy()) {
			current = m
		}
	}
	s.current.Store(current)
}

// A Lease is one of an upstream's connections. It keeps no config alive, unless its client is sticky.
type Lease struct {
	seat   *seat
	sticky *sticky.Entry
}

// Release gives it back, and counts how it ended and the bytes that came from the upstream and went to it.
func (l Lease) Release(cause eventloop.Cause, in, out int64) {
	stats := l.seat.backend.stats
	stats.Closes[cause].Add(1)
	stats.BytesIn.Add(in)
	stats.BytesOut.Add(out)
	l.end(true)
}

// end frees the key before the count, so that no sticky client comes to a drained upstream that has been seen idle.
func (l Lease) end(opened bool) {
	if l.sticky != nil {
		l.sticky.Release(opened)
	}
	l.seat.leases.Add(-1)
	l.seat.backend.release(l.seat.count, 1)
}

// reserve takes one of the member's connections, unless it has limit already. Zero is no limit.
func (m *member) reserve(limit int) (Lease, bool) {
	if !m.count.open.Acquire(int64(limit)) {
		return Lease{}, false
	}
	m.seat.leases.Add(1)
	return Lease{seat: m.seat}, true
}
