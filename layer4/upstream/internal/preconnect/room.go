package preconnect

import (
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Room counts connections made in advance against max_connections. They are no part of the count of
// clients' connections, so they keep no client out, and neither a policy nor a drain sees them.
type Room struct {
	open *atomic.Int64 // clients' connections
	held atomic.Int64  // ours, ready or being dialled, that no client has claimed

	keeper atomic.Pointer[Keeper]
	stocks []*Stock // belongs to the keeper's loop
}

// NewRoom returns the Room for a count of clients' connections.
func NewRoom(open *atomic.Int64) *Room { return &Room{open: open} }

// Crowded reports whether connections made in advance take the total over limit. Zero is no limit.
func (r *Room) Crowded(limit int) bool {
	if limit == 0 {
		return false
	}
	held := r.held.Load()
	return held > 0 && held+r.open.Load() > int64(limit)
}

// Clear is for a client that has found the room crowded. It closes enough connections, and then has the loop call done.
func (r *Room) Clear(limit int, loop *eventloop.Loop, done func()) {
	r.keeper.Load().post(func() { r.clear(limit, loop, done) })
}

func (r *Room) clear(limit int, loop *eventloop.Loop, done func()) {
	for _, s := range r.stocks {
		s.shrinkTo(limit)
	}
	eventloop.CallSoon(r.keeper.Load().loop.Load(), func() { loop.Post(done) }) // once the FINs have been sent
}

// reserve counts first and looks afterwards, as a client does, so that one of the two sees the other.
func (r *Room) reserve(limit int) bool {
	r.held.Add(1)
	if r.Crowded(limit) {
		r.held.Add(-1)
		return false
	}
	return true
}
