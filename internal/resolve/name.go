package resolve

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A name is one query's entry in the cache.
type name struct {
	cache   *Cache
	query   Query
	answer  atomic.Pointer[Answer] // the latest
	last    atomic.Pointer[Answer] // the same, but a watched name keeps the latest that was not empty
	askedAt atomic.Int64

	// A loop takes the lock only to start or await a lookup.
	lock    sync.Mutex
	lookup  *lookup // while one runs
	timer   *time.Timer
	watches map[*Watch]bool
}

type lookup struct {
	ctx       context.Context
	cancel    context.CancelFunc
	waiters   map[Future]bool
	awaited   chan struct{} // tells it not to wait for its turn
	abandoned bool
}

// copyAnswers takes the other's lock, so that both answers are those of one lookup.
func (n *name) copyAnswers(from *name) {
	from.lock.Lock()
	defer from.lock.Unlock()
	n.answer.Store(from.answer.Load())
	n.last.Store(from.last.Load())
}

// Answer returns the latest, or nil until the first lookup has ended.
func (n *name) Answer() *Answer { return n.answer.Load() }

// Addresses returns the last that the name had, even if DNS now says that there is no such name.
func (n *name) Addresses() []netip.Addr {
	if last := n.last.Load(); last != nil {
		return last.Addresses
	}
	return nil
}

// Resolve completes f with Addresses or, if there are none, with the result of a lookup. Call it on f's loop.
func (n *name) Resolve(f Future) {
	if addresses := n.Addresses(); len(addresses) > 0 {
		f.SetResult(addresses)
		return
	}
	n.lock.Lock()
	defer n.lock.Unlock()
	l := n.start()
	l.waiters[f] = true
	f.AddDoneCallback(func([]netip.Addr, error) { n.leave(l, f) })
	select {
	case l.awaited <- struct{}{}:
	default:
	}
}

// leave lets a few lookups go on with no waiter. Otherwise a name that takes longer than a dial may would never resolve.
func (n *name) leave(l *lookup, f Future) {
	n.lock.Lock()
	defer n.lock.Unlock()
	if n.lookup != l {
		return
	}
	delete(l.waiters, f)
	if len(l.waiters)+len(n.watches) > 0 || l.abandoned {
		return
	}
	select {
	case n.cache.abandoned <- struct{}{}:
		l.abandoned = true
		context.AfterFunc(l.ctx, func() { <-n.cache.abandoned })
	default:
		n.cancelLookup()
	}
}

// stop is for a name that has left the cache. Those who wait for it still get their answer.
func (n *name) stop() {
	n.lock.Lock()
	defer n.lock.Unlock()
	if n.timer != nil {
		n.timer.Stop()
	}
	if n.lookup != nil && len(n.lookup.waiters) == 0 {
		n.cancelLookup()
	}
}

func (n *name) cancelLookup() {
	n.lookup.cancel()
	n.lookup = nil
}

// age is the time since the last lookup began.
func (n *name) age() time.Duration { return clock.Now() - time.Duration(n.askedAt.Load()) }

func (n *name) refreshIfOlder(age time.Duration) {
	if n.age() >= age {
		n.lock.Lock()
		defer n.lock.Unlock()
		n.start()
	}
}

// start returns the lookup that is running, or a new one. Call it with the lock.
func (n *name) start() *lookup {
	if n.lookup == nil {
		l := &lookup{waiters: map[Future]bool{}, awaited: make(chan struct{}, 1)}
		l.ctx, l.cancel = context.WithCancel(n.cache.ctx)
		n.lookup = l
		n.askedAt.Store(int64(clock.Now()))
		go n.run(l)
	}
	return n.lookup
}

func (n *name) run(l *lookup) {
	defer l.cancel()
	endTurn := n.awaitTurn(l)
	before := n.answer.Load()
	a := n.cache.lookUp(l.ctx, n.query, cmp.Or(before, new(Answer)))
	endTurn()

	watches := n.complete(l, a)
	if len(watches) == 0 {
		return
	}
	n.report(before, a)
	if before == nil || !a.sameRecords(before) {
		for _, w := range watches {
			w.changed()
		}
	}
}

func (n *name) awaitTurn(l *lookup) (end func()) {
	select {
	case n.cache.turns <- struct{}{}:
		end = sync.OnceFunc(func() { <-n.cache.turns })
		time.AfterFunc(turnTime, end)
		return end
	case <-l.awaited:
	case <-l.ctx.Done():
	}
	return func() {}
}

// complete stores the answer, gives it to the waiters, and returns the watches to tell.
func (n *name) complete(l *lookup, a *Answer) []*Watch {
	n.lock.Lock()
	defer n.lock.Unlock()
	if l.ctx.Err() != nil {
		return nil
	}
	n.lookup = nil
	n.answer.Store(a)
	if !a.Empty() || n.watches == nil {
		n.last.Store(a)
	}
	for f := range l.waiters {
		if a.Empty() {
			f.PostResult(nil, a.Err)
		} else {
			f.PostResult(a.Addresses, nil)
		}
	}

	watches := slices.Collect(maps.Keys(n.watches))
	pause := usedIdleTime
	if len(watches) > 0 {
		pause = slices.MinFunc(watches, func(a, b *Watch) int { return cmp.Compare(a.refresh, b.refresh) }).refresh
		if a.Err != nil {
			pause = min(pause, soonestRefresh)
		}
	}
	n.wakeIn(pause)
	return watches
}

// wakeIn sets the time at which a watched name is looked up, and any other is forgotten. Call it with the lock.
func (n *name) wakeIn(pause time.Duration) {
	if n.timer != nil {
		n.timer.Reset(pause)
		return
	}
	n.timer = time.AfterFunc(pause, func() {
		n.lock.Lock()
		watched := len(n.watches) > 0
		if watched {
			n.start()
		}
		n.lock.Unlock()
		if !watched {
			n.cache.forget(n)
		}
	})
}

func (n *name) report(before, a *Answer) {
	var earlier error
	if before != nil {
		earlier = before.Err
	}
	same := (a.Err == nil) == (earlier == nil) && IsNotFound(a.Err) == IsNotFound(earlier)
	if report := n.cache.options.Report; report != nil && !same {
		report(n.query.Host, a.Err)
	}
}
