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

func (l *Loop) beginWork() time.Duration {
	l.workingSince.Store(max(int64(l.clock), 1))
	watchdog.arm()
	return l.clock
}

func (l *Loop) endWork(began time.Duration) {
	l.workingSince.Store(0)
	l.busy.Add(int64(l.clock - began))
}

// Stuck reports whether the loop's current turn has lasted over 100 ms, as when a callback blocks. Any goroutine may call it.
func (l *Loop) Stuck() bool { return l.Host().TurnDuration() > stuckAfter }

// watchdog reports a loop that is stuck, and moves its listeners and new clients to the others.
// It runs only while some loop is at work.
var watchdog = loopWatchdog{listeners: map[*Listener]struct{}{}, running: map[*Loop]struct{}{}, profile: goroutinesByLoop}

func init() {
	watchdog.timer = time.AfterFunc(time.Hour, watchdog.check)
	watchdog.timer.Stop()
}

type loopWatchdog struct {
	armed atomic.Bool
	timer *time.Timer // one for good, so that a busy loop allocates nothing

	mutex     sync.Mutex
	listeners map[*Listener]struct{} // that have loops
	running   map[*Loop]struct{}

	profile     func() map[string][]string
	profiling   bool
	nextProfile time.Time
}

// guard is told a listener's loops whenever they change.
func (w *loopWatchdog) guard(ln *Listener, loops []*Loop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.listeners[ln] = struct{}{}
	if len(loops) == 0 {
		delete(w.listeners, ln)
	}
}

func (w *loopWatchdog) arm() {
	if !w.armed.Load() && w.armed.CompareAndSwap(false, true) {
		w.timer.Reset(watchdogInterval)
	}
}

func (w *loopWatchdog) check() {
	w.armed.Store(false)
	w.mutex.Lock()
	var stuck []*Loop
	for l := range w.running {
		if l.workingSince.Load() != 0 {
			w.arm()
		}
		if l.Stuck() {
			stuck = append(stuck, l)
		}
	}
	w.checkBlocked(stuck)
	allStuck := len(stuck) == len(w.running)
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
