package pool

import (
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/sticky"
)

// replyGrain is how stale the time of an upstream's last reply may be, so that loops seldom write to what they share.
const replyGrain = 10 * time.Millisecond

// A Seat is equal for the leases of one address in one pool, through reloads.
type Seat struct{ seat *seat }

// Seat returns the lease's.
func (l Lease) Seat() Seat { return Seat{l.seat} }

// NoteReply records that the upstream has sent some session a datagram.
func (l Lease) NoteReply(at time.Duration) {
	if last := &l.seat.backend.lastReply; int64(at-replyGrain) > last.Load() {
		last.Store(int64(at))
	}
}

// SilentSince returns a time after which the upstream has sent no session anything.
func (s Seat) SilentSince() time.Duration {
	return time.Duration(s.seat.backend.lastReply.Load()) + replyGrain
}

// Fail counts a failure of the upstream that a session has found after its search.
func (s Seat) Fail(why error) {
	if m := s.seat.current.Load(); m != nil {
		m.health.Fail(udp, why, true)
	}
}

// Standing is what the running config says of an upstream.
type Standing struct {
	Down     error // why its check fails, or nil
	Draining bool
	Unlisted bool // by its own pool
	Unknown  bool // to every pool: a reload may only have renamed its own
}

// Standing takes the IP address that a session sends to. Any loop may call it.
func (s Seat) Standing(ip netip.Addr) Standing {
	m := s.seat.current.Load()
	unlisted := m == nil
	if unlisted {
		s.seat.backend.eachMember(func(other *member) {
			if !other.pool.Replaced() && slices.Contains(other.pool.servedNetworks(), udp) {
				m = other
			}
		})
	}
	if m == nil || m.name != nil && !slices.Contains(m.name.Addresses(), ip) {
		return Standing{Unlisted: true, Unknown: true}
	}
	return Standing{Down: m.objection(ip), Draining: m.condition().has(isDraining), Unlisted: unlisted}
}

// A SavedLease is one on its way to another process.
type SavedLease struct {
	Place   Place
	Address string
	Key     []byte // of a sticky client

	seat *seat
}

// Save describes the lease. Once it has gone, call Forget.
func (l Lease) Save() SavedLease {
	saved := SavedLease{Place: l.seat.place, Address: l.seat.backend.name}
	if l.sticky != nil {
		saved.Key = new(l.sticky.Key())[:]
	}
	return saved
}

// Forget is Release for a lease that another process will count.
func (l Lease) Forget() { l.end(true) }

// FindSeat readies a saved lease for Resume, whether or not a pool still lists its address.
// It returns the running config's pool of that place, or nil.
func (r *Registry) FindSeat(saved *SavedLease) *Pool {
	r.lock.Lock()
	defer r.lock.Unlock()
	b := r.backendFor(saved.Address)
	b.lock.Lock()
	saved.seat = b.seatFor(saved.Place)
	b.lock.Unlock()
	if saved.seat.current.Load() == nil {
		r.forgetWhenUnused(b)
	}
	if pools := r.pools[saved.Place]; len(pools) > 0 {
		return pools[len(pools)-1]
	}
	return nil
}

// Resume takes the lease for a flow, on that flow's loop, whatever the limits are.
func (saved *SavedLease) Resume(flow *eventloop.Flow) Lease {
	lease := Lease{seat: saved.seat}
	saved.seat.count.open.Acquire(limits.None)
	saved.seat.leases.Add(1)
	m := saved.seat.current.Load()
	if m == nil {
		return lease
	}
	m.track(flowOwner{flow}, flow.RemoteAddr().Addr())
	if table := m.pool.live.sticky; table != nil && len(saved.Key) == len(sticky.Key{}) {
		key := sticky.Key(saved.Key)
		for lease.sticky == nil { // until no other loop has changed the key meanwhile
			lease.sticky = table.Hold(key, table.Recall(key), saved.Address, m)
		}
		lease.sticky.Opened()
	}
	return lease
}
