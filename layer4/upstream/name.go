package upstream

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const (
	defaultRefresh = 5 * time.Second
	// soonestRefresh is the pause after a lookup that failed, or before one that a failed dial asks for.
	soonestRefresh = time.Second

	// A name that no pool watches is looked up again when it is used, and forgotten when it is not.
	cachedLifetime = 2 * time.Second
	cachedIdleTime = time.Minute
	maxCachedNames = 4096
)

type nameKey struct {
	host    string
	version string // "4", "6", or "" for both
	srv     bool
	servers resolvers
}

func (r resolvers) key(network, host string) nameKey {
	return nameKey{host: host, version: ipVersion(network), servers: r}
}

// A name is looked up in the background. Its last answer serves until there is another.
type name struct {
	nameKey
	answer  atomic.Pointer[answer] // the latest
	last    atomic.Pointer[answer] // for a name in a config, the latest that was not empty
	askedAt atomic.Int64

	// A loop takes the lock only to start or await a lookup.
	lock     sync.Mutex
	cancel   context.CancelFunc // while a lookup runs
	hurry    chan struct{}      // tells it that somebody is waiting
	timer    *time.Timer
	watchers map[any]watcher
	waiters  map[*eventloop.Future[[]netip.Addr]]bool
}

type watcher struct {
	refresh time.Duration
	changed func()
}

var (
	noAnswer = new(answer)

	watchedNames = map[nameKey]*name{} // guarded by the registry's lock
	cachedNames  sync.Map              // of *name, for hosts that placeholders and URLs give
	cachedCount  atomic.Int64
)

func newName(key nameKey) *name {
	n := &name{nameKey: key}
	n.answer.Store(noAnswer)
	n.last.Store(noAnswer)
	return n
}

// watchName keeps a name fresh until unwatch. Call both with the registry's lock.
// If earlier is not nil, its answers serve until there are others.
func watchName(key nameKey, earlier *name, id any, w watcher) *name {
	n := watchedNames[key]
	if n == nil {
		if n = newName(key); earlier != nil {
			n.answer.Store(earlier.answer.Load())
			n.last.Store(earlier.last.Load())
		}
		n.watchers, watchedNames[key] = map[any]watcher{}, n
	}
	n.lock.Lock()
	defer n.lock.Unlock()
	if n.watchers[id] = w; n.cancel == nil {
		n.refreshIn(min(w.refresh, soonestRefresh) - n.age())
	}
	return n
}

func (n *name) unwatch(id any) {
	n.lock.Lock()
	defer n.lock.Unlock()
	if delete(n.watchers, id); len(n.watchers) == 0 {
		delete(watchedNames, n.nameKey)
		n.stopIfUnwanted()
	}
}

// stopIfUnwanted frees the sockets of a lookup that nobody is waiting for.
func (n *name) stopIfUnwanted() {
	if len(n.watchers)+len(n.waiters) == 0 && n.cancel != nil {
		n.cancel()
		n.cancel = nil
	}
}

// age is the time since the last lookup began.
func (n *name) age() time.Duration { return now() - time.Duration(n.askedAt.Load()) }

// SystemResolve is an [eventloop.Dialer]'s Resolve. A name's last answer serves while it is looked up again.
func SystemResolve(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
	return resolvers("").resolve(owner, network, host)
}

// resolve is an [eventloop.Dialer]'s Resolve, for any name.
func (r resolvers) resolve(owner eventloop.Owner, network, host string) *eventloop.Future[[]netip.Addr] {
	key := r.key(network, host)
	cached, found := cachedNames.Load(key)
	if !found {
		if cached, found = cachedNames.LoadOrStore(key, newName(key)); !found && cachedCount.Add(1) > maxCachedNames {
			for _, other := range cachedNames.Range { // whichever comes first
				if other != cached {
					other.(*name).forget()
					break
				}
			}
		}
	}
	n := cached.(*name)
	n.refreshIfOlder(cachedLifetime)
	return n.resolve(owner)
}

func (n *name) forget() {
	if cachedNames.CompareAndDelete(n.nameKey, n) {
		cachedCount.Add(-1)
		n.lock.Lock()
		defer n.lock.Unlock()
		if n.timer != nil {
			n.timer.Stop()
		}
		n.stopIfUnwanted()
	}
}

func resolved(owner eventloop.Owner, addresses []netip.Addr) *eventloop.Future[[]netip.Addr] {
	f := eventloop.NewFuture[[]netip.Addr](owner)
	f.SetResult(addresses)
	return f
}

// only returns a Resolve that has the same addresses for any name.
func only(addresses []netip.Addr) func(eventloop.Owner, string, string) *eventloop.Future[[]netip.Addr] {
	return func(owner eventloop.Owner, _, _ string) *eventloop.Future[[]netip.Addr] {
		return resolved(owner, addresses)
	}
}

// resolve waits only if the name has never had an address.
func (n *name) resolve(owner eventloop.Owner) *eventloop.Future[[]netip.Addr] {
	if last := n.last.Load(); !last.empty() {
		return resolved(owner, last.addresses)
	}
	f := eventloop.NewFuture[[]netip.Addr](owner)
	f.AddDoneCallback(func([]netip.Addr, error) {
		n.lock.Lock()
		defer n.lock.Unlock()
		if n.waiters[f] {
			delete(n.waiters, f)
			n.stopIfUnwanted()
		}
	})
	n.lock.Lock()
	defer n.lock.Unlock()
	if n.waiters == nil {
		n.waiters = map[*eventloop.Future[[]netip.Addr]]bool{}
	}
	n.waiters[f] = true
	n.start()
	select {
	case n.hurry <- struct{}{}:
	default:
	}
	return f
}

func (n *name) refreshIfOlder(age time.Duration) {
	if n.age() >= age {
		n.lock.Lock()
		defer n.lock.Unlock()
		n.start()
	}
}

// start begins a lookup, unless one is running. Call it with the lock.
func (n *name) start() {
	if n.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	hurry := make(chan struct{}, 1)
	n.cancel, n.hurry = cancel, hurry
	n.askedAt.Store(int64(now()))
	go func() {
		defer cancel()
		done := awaitTurn(ctx, hurry)
		a := n.lookUp(ctx, n.answer.Load())
		done()
		for _, w := range n.complete(ctx, a) {
			w.changed()
		}
	}()
}

// backgroundLookups keeps thousands of names from taking thousands of sockets at one moment.
var backgroundLookups = make(chan struct{}, 32)

// awaitTurn lets a lookup start. One that is slow gives up its turn, so that a silent resolver holds up no other.
func awaitTurn(ctx context.Context, hurry <-chan struct{}) (done func()) {
	select {
	case backgroundLookups <- struct{}{}:
		done = sync.OnceFunc(func() { <-backgroundLookups })
		time.AfterFunc(headStart, done)
		return done
	case <-hurry:
	case <-ctx.Done():
	}
	return func() {}
}

// complete returns the watchers to tell.
func (n *name) complete(ctx context.Context, a *answer) []watcher {
	n.lock.Lock()
	defer n.lock.Unlock()
	if ctx.Err() != nil {
		return nil
	}
	before := n.answer.Swap(a)
	if !a.empty() || len(n.watchers) == 0 {
		n.last.Store(a)
	}
	for f := range n.waiters {
		f.Loop().Post(func() {
			if a.empty() {
				f.SetError(a.err)
			}
			f.SetResult(a.addresses)
		})
	}
	n.waiters, n.cancel = nil, nil

	watchers := slices.Collect(maps.Values(n.watchers))
	if len(watchers) == 0 {
		n.refreshIn(cachedIdleTime)
		return nil
	}
	pause := slices.MinFunc(watchers, func(a, b watcher) int { return cmp.Compare(a.refresh, b.refresh) }).refresh
	if a.err != nil {
		pause = min(pause, soonestRefresh)
	}
	n.refreshIn(pause)
	n.report(before, a)
	if before.complete && slices.Equal(a.addresses, before.addresses) && slices.Equal(a.services, before.services) {
		return nil
	}
	return watchers
}

// refreshIn sets the time of a watched name's next lookup, at which any other name is forgotten. Call it with the lock.
func (n *name) refreshIn(pause time.Duration) {
	if n.timer != nil {
		n.timer.Reset(pause)
		return
	}
	n.timer = time.AfterFunc(pause, func() {
		n.lock.Lock()
		watched := len(n.watchers) > 0
		if watched {
			n.start()
		}
		n.lock.Unlock()
		if !watched {
			n.forget()
		}
	})
}

func (n *name) report(before, a *answer) {
	switch {
	case a.err != nil && (before.err == nil || isNotFound(before.err) != isNotFound(a.err)):
		nameLog.log(zap.WarnLevel, "the name "+n.host+" does not resolve", zap.Error(a.err))
	case a.err == nil && before.err != nil:
		nameLog.log(zap.InfoLevel, "the name "+n.host+" resolves again")
	}
}
