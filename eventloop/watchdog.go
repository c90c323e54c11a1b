package eventloop

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	stuckAfter       = slowCallback
	watchdogInterval = stuckAfter / 2
)

// A pulse shows other goroutines whether a loop is getting on.
type pulse struct {
	workingSince atomic.Int64 // 0 between turns
	guarded      atomic.Bool  // by the watchdog
}

func (l *Loop) beginWork() time.Duration {
	l.pulse.workingSince.Store(max(int64(l.clock), 1))
	watchdog.arm()
	return l.clock
}

func (l *Loop) endWork(began time.Duration) {
	l.pulse.workingSince.Store(0)
	l.busy.Add(int64(l.clock - began))
}

// Stuck reports whether the loop's current turn has lasted over 100 ms, as when a callback blocks. Any goroutine may call it.
func (l *Loop) Stuck() bool { return l.TurnDuration() > stuckAfter }

// TurnDuration returns how long the current turn has lasted, or zero if the loop is waiting. Any goroutine may call it.
func (l *Loop) TurnDuration() time.Duration {
	if since := l.pulse.workingSince.Load(); since != 0 {
		return l.elapsed() - time.Duration(since)
	}
	return 0
}

// watchdog reports a loop that is stuck, and moves its listeners and new clients to the others.
// It runs only while some loop is at work.
var watchdog = loopWatchdog{listeners: map[*Listener]struct{}{}, loops: map[*Loop]struct{}{}, running: map[*Loop]struct{}{}}

type loopWatchdog struct {
	armed atomic.Bool

	mutex     sync.Mutex
	listeners map[*Listener]struct{} // that have loops
	loops     map[*Loop]struct{}     // that have shared a listener with others
	running   map[*Loop]struct{}
}

// guard is told a listener's loops whenever they change.
func (w *loopWatchdog) guard(ln *Listener, loops []*Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.listeners[ln] = struct{}{}; len(loops) == 0 {
		delete(w.listeners, ln)
	}
	if len(loops) > 1 {
		for _, l := range loops {
			if !l.pulse.guarded.Swap(true) {
				w.loops[l] = struct{}{}
			}
		}
		w.arm()
	}
}

// forget is for a loop that takes no more posts, and is about to close its poller.
func (w *loopWatchdog) forget(l *Loop) {
	w.mutex.Lock()
	delete(w.loops, l)
	w.mutex.Unlock()
	w.moveListeners(l)
}

func (w *loopWatchdog) arm() {
	if !w.armed.Load() && w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(watchdogInterval, w.check)
	}
}

func (w *loopWatchdog) check() {
	w.armed.Store(false)
	w.mutex.Lock()
	var stuck []*Loop
	for l := range w.running {
		if l.pulse.workingSince.Load() != 0 {
			w.arm()
			w.checkBlocked(l)
		}
	}
	for l := range w.loops {
		if l.Stuck() {
			stuck = append(stuck, l)
		}
	}
	allStuck := len(stuck) == len(w.loops)
	w.mutex.Unlock()
	if allStuck {
		return
	}
	for _, l := range stuck {
		w.moveListeners(l)
		l.moveArrivals()
	}
}

func (w *loopWatchdog) moveListeners(from *Loop) {
	w.mutex.Lock()
	listeners := slices.Collect(maps.Keys(w.listeners))
	w.mutex.Unlock()
	for _, ln := range listeners {
		ln.leave(from)
	}
}

// moveArrivals deals again the clients that the loop has yet to serve.
func (l *Loop) moveArrivals() {
	var clients []arrival
	for client, ok := l.nextArrival(); ok; client, ok = l.nextArrival() {
		clients = append(clients, client)
	}
	for _, client := range clients {
		client.deal(nil, l)
	}
}
