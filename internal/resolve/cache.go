// Package resolve is the DNS cache. It looks names up in the background, and a name's last answer serves until there is another.
// Package eventloop uses it, so it knows nothing of loops or of Caddy.
package resolve

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultRefresh is the usual time from one lookup of a watched name to the next.
	DefaultRefresh = 5 * time.Second
	// soonestRefresh is the pause after a lookup that failed, or before one that a failed dial asks for.
	soonestRefresh = time.Second

	// A name that nobody watches is looked up again when it is used, and forgotten when it is not.
	usedLifetime = 2 * time.Second
	usedIdleTime = time.Minute
	maxUsedNames = 4096

	// Lookups that nobody waits for start this many at a time, or thousands of names would take thousands of sockets.
	// One gives up its turn after turnTime, so that a silent name server holds up no other.
	maxTurns = 32
	turnTime = 400 * time.Millisecond
)

// Options configure a Cache.
type Options struct {
	// Resolver stands for the system's name servers. Default: [net.DefaultResolver].
	Resolver *net.Resolver

	// LookUpServices is needed for SRV queries. It returns records or an error.
	LookUpServices func(context.Context, Query) ([]net.SRV, error)

	// Report, if set, is told when a watched name stops resolving, and with a nil error when it resolves again.
	Report func(host string, err error)
}

// A Cache may be used from any goroutine. A name that has an answer is resolved without a lock.
type Cache struct {
	options Options
	ctx     context.Context
	cancel  context.CancelFunc

	turns     chan struct{}
	abandoned chan struct{} // lookups that go on after their last waiter has left

	used      sync.Map // of *name, by Query
	usedCount atomic.Int64

	lock    sync.Mutex // comes before a name's
	watched map[Query]*name
}

// New returns an empty Cache.
func New(options Options) *Cache {
	c := &Cache{options: options, watched: map[Query]*name{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.turns, c.abandoned = make(chan struct{}, maxTurns), make(chan struct{}, maxTurns)
	return c
}

// Close ends the lookups that are under way.
func (c *Cache) Close() { c.cancel() }

// A Future is an event loop's Future of addresses.
type Future interface {
	SetResult([]netip.Addr)
	PostResult([]netip.Addr, error)
	AddDoneCallback(func([]netip.Addr, error))
}

// Resolve completes f with a name's addresses: at once if it has any, however old. Call it on f's loop.
func (c *Cache) Resolve(q Query, f Future) {
	n := c.use(q)
	n.refreshIfOlder(usedLifetime)
	n.Resolve(f)
}

func (c *Cache) use(q Query) *name {
	if known, found := c.used.Load(q); found {
		return known.(*name)
	}
	n, found := c.used.LoadOrStore(q, &name{cache: c, query: q})
	if !found && c.usedCount.Add(1) > maxUsedNames {
		for _, other := range c.used.Range { // whichever comes first
			if other != n {
				c.forget(other.(*name))
				break
			}
		}
	}
	return n.(*name)
}

func (c *Cache) forget(n *name) {
	if c.used.CompareAndDelete(n.query, n) {
		c.usedCount.Add(-1)
		n.stop()
	}
}

// A Watch keeps a name fresh.
type Watch struct {
	*name
	refresh time.Duration
	changed func()
}

// Watch looks a name up at intervals, until Stop. Changed is called on another goroutine,
// with no lock held, after the first lookup and after each that changes the records.
// The name may have an answer already, so look at that too.
func (c *Cache) Watch(q Query, refresh time.Duration, changed func()) *Watch {
	c.lock.Lock()
	defer c.lock.Unlock()
	n := c.watched[q]
	if n == nil {
		n = &name{cache: c, query: q, watches: map[*Watch]bool{}}
		if known, found := c.used.Load(q); found {
			n.copyAnswers(known.(*name))
		}
		c.watched[q] = n
	}
	w := &Watch{n, refresh, changed}
	n.lock.Lock()
	defer n.lock.Unlock()
	n.watches[w] = true
	if n.lookup == nil {
		n.wakeIn(min(refresh, soonestRefresh) - n.age())
	}
	return w
}

// Stop ends the watch. A call of changed that is under way may still come.
func (w *Watch) Stop() {
	c := w.cache
	c.lock.Lock()
	defer c.lock.Unlock()
	w.lock.Lock()
	delete(w.watches, w)
	unwatched := len(w.watches) == 0
	w.lock.Unlock()
	if unwatched && c.watched[w.query] == w.name {
		delete(c.watched, w.query)
		w.stop()
	}
}

// Hurry looks the name up now, unless that was done in the last second. It is for a dial that has failed.
func (w *Watch) Hurry() { w.refreshIfOlder(soonestRefresh) }
