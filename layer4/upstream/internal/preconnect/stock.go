package preconnect

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	// closedPause follows a connection that the upstream has closed unused.
	closedPause = time.Minute

	// The pause after a failed dial doubles from the first of these to the last.
	firstRetry, lastRetry = time.Second, 30 * time.Second
)

// An Upstream is what a stock is kept for. Any loop may call its methods.
type Upstream interface {
	// WantsReady reports whether it should have connections now.
	WantsReady() bool
	// HasAddress reports whether a client could still be sent to an address that DialInAdvance has reached.
	HasAddress(netip.Addr) bool
	DialInAdvance(eventloop.Owner) *eventloop.Future[*eventloop.Stream]
}

// Options are those of a stock.
type Options struct {
	Size    int
	MaxIdle time.Duration
	Limit   int // max_connections, or zero
	Room    *Room
	Name    string // the upstream's
	Log     *zap.Logger
}

// A Stock is one upstream's connections, under one config. Any goroutine may call its methods.
type Stock struct {
	options  Options
	upstream Upstream
	keeper   *Keeper

	unclaimed atomic.Int64  // the ready ones, less the claims on their way; below zero if a claimed one is lost
	epoch     atomic.Uint64 // a connection of an earlier one is not to be used

	// These belong to the keeper's loop.
	dialling, ready []*connection // the oldest first
	reviewedEpoch   uint64
	ended           bool          // it makes no more
	pausedUntil     time.Duration // for closedPause
	retryAt         time.Duration
	retryPause      time.Duration // zero unless a dial has failed since the stock was last filled
}

// Keep starts a stock.
func (k *Keeper) Keep(upstream Upstream, options Options) *Stock {
	s, room := &Stock{options: options, upstream: upstream, keeper: k}, options.Room
	room.keeper.Store(k)
	k.post(func() {
		k.add(s)
		room.stocks = append(room.stocks, s)
		s.review()
	})
	return s
}

// Stop closes the connections for good. The stock may be nil.
func (s *Stock) Stop() {
	if s == nil {
		return
	}
	s.Spoil()
	s.keeper.post(func() {
		s.end()
		s.keeper.remove(s)
		room := s.options.Room
		room.stocks = slices.DeleteFunc(room.stocks, func(other *Stock) bool { return other == s })
	})
}

// Spoil sees that no connection which has been begun so far goes to a client. The stock may be nil.
func (s *Stock) Spoil() {
	if s != nil {
		s.epoch.Add(1)
	}
}

// Take reports false if no connection is ready. Otherwise the client's loop calls done later, with a stream that
// the client owns. Or the stream is nil, if the connection has turned out unfit: there is then room for a dial.
func (s *Stock) Take(client *eventloop.Stream, done func(*eventloop.Stream)) bool {
	if !s.claim() {
		return false
	}
	s.options.Room.held.Add(-1) // it is in the client's own count
	s.keeper.post(func() { s.handOver(client, done) })
	return true
}

func (s *Stock) claim() bool {
	for {
		n := s.unclaimed.Load()
		if n <= 0 {
			return false
		}
		if s.unclaimed.CompareAndSwap(n, n-1) {
			return true
		}
	}
}

func (s *Stock) handOver(client *eventloop.Stream, done func(*eventloop.Stream)) {
	s.unclaimed.Add(1) // forget takes both counts down again
	s.options.Room.held.Add(1)
	if len(s.ready) == 0 {
		s.options.Room.clear(s.options.Limit, client.Loop(), func() { done(nil) })
		return
	}
	c := s.ready[0]
	s.forget(c)
	c.Loop().Host().MoveIdle(c.stream, client, func(moved *eventloop.Stream) {
		if moved != nil && (!s.isWanted() || !c.isCurrent()) { // as late as can be, since the client's loop may have been busy
			closeUnused(moved)
			moved = nil
		}
		done(moved)
	})
	c.SetResult(struct{}{})
	eventloop.CallSoon(c.Loop(), s.fill) // after the other claims that have come
}

func (s *Stock) isWanted() bool { return s.keeper.inCharge() && s.upstream.WantsReady() }

// review closes what should not be there, and dials what is missing.
func (s *Stock) review() {
	if epoch := s.epoch.Load(); epoch != s.reviewedEpoch {
		s.reviewedEpoch, s.retryAt = epoch, 0
	}
	if !s.isWanted() {
		s.closeAll()
		return
	}
	for _, c := range slices.Concat(s.dialling, s.ready) {
		if !c.isCurrent() {
			s.close(c)
		}
	}
	s.shrinkTo(s.options.Limit)
	s.fill()
}

func (s *Stock) fill() {
	size, now := s.options.Size, clock.Now()
	if s.retryPause > 0 && len(s.ready) == 0 { // one dial finds out whether it is back
		size = 1
	}
	if s.ended || now < s.pausedUntil || now < s.retryAt || !s.isWanted() {
		return
	}
	loop := s.keeper.loop.Load()
	for len(s.dialling)+len(s.ready) < size && eventloop.HasSpareDescriptors() && s.options.Room.reserve(s.options.Limit) {
		c := &connection{Future: eventloop.NewFuture[struct{}](loop), stock: s, epoch: s.epoch.Load()}
		s.dialling = append(s.dialling, c)
		s.upstream.DialInAdvance(c.Future).AddDoneCallback(c.dialled)
	}
}

// shrinkTo gives up dials, and then ready connections that nobody has claimed, while the room is crowded.
func (s *Stock) shrinkTo(limit int) {
	for s.options.Room.Crowded(limit) {
		switch {
		case len(s.dialling) > 0:
			s.close(s.dialling[len(s.dialling)-1])
		case s.unclaimed.Load() > 0:
			s.close(s.ready[0])
		default:
			return
		}
	}
}

// forget takes a connection out of the lists and the counts.
func (s *Stock) forget(c *connection) {
	list := &s.dialling
	if c.stream != nil {
		list = &s.ready
		s.unclaimed.Add(-1)
	}
	i := slices.Index(*list, c)
	*list = slices.Delete(*list, i, i+1)
	s.options.Room.held.Add(-1)
}

func (s *Stock) close(c *connection) {
	s.forget(c)
	if c.stream != nil {
		closeUnused(c.stream)
	}
	c.SetResult(struct{}{})
}

func (s *Stock) closeAll() {
	for _, c := range slices.Concat(s.dialling, s.ready) {
		s.close(c)
	}
}

func (s *Stock) end() {
	s.ended = true
	s.closeAll()
}

func (s *Stock) sentData() {
	s.end()
	s.warn("has sent data on a connection that was made in advance, and gets no more of them until a reload; "+
		"preconnect is for protocols in which the client speaks first", nil)
}

func (s *Stock) closedUnused(err error) {
	if now := clock.Now(); now >= s.pausedUntil {
		s.pausedUntil = now + closedPause
		s.warn("has closed a connection that was made in advance, and gets no more of them for a minute; "+
			"if it closes idle connections, give preconnect a max_idle below its timeout", err)
	}
}

// dialFailed closes the other connections too: a host that has gone sends no FIN, and its clients would wait on them for minutes.
// It holds nothing against the upstream's health, so that preconnect never changes where clients go.
func (s *Stock) dialFailed(err error) {
	if errors.Is(err, syscall.EMFILE) {
		return
	}
	s.closeAll()
	if s.retryPause == 0 {
		s.warn("could not be connected to in advance", err)
	}
	s.retryPause = min(max(2*s.retryPause, firstRetry), lastRetry)
	s.retryAt = clock.Now() + s.retryPause
}

func (s *Stock) warn(text string, err error) {
	s.options.Log.Warn("upstream "+s.options.Name+" "+text, zap.String("upstream", s.options.Name), zap.Error(err))
}
