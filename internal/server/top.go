package server

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/observe"
)

const (
	// notableBytes is the traffic for which an open connection's client is entered. Quiet clients are many, and take no room.
	notableBytes = 64 << 10
	// notableWork is the least that a loop must have worked for its connections to be looked at again.
	notableWork = 200 * time.Microsecond
)

// recentUse is what a loop's clients have done in the last minute. A connection is entered
// when it closes, and its bytes also in each step, so that moving them costs nothing.
type recentUse struct {
	limits.Recent
	timer      *eventloop.Timer // while there are clients, open or remembered
	busyAtLast time.Duration
}

func (s *serverState) visitor(client netip.Addr) limits.Visitor {
	return limits.Visitor{Key: limits.KeyOf(client), Server: &s.name}
}

func visitorOf(c client) limits.Visitor {
	return c.kept().server.state.visitor(c.known().RemoteAddr().Addr())
}

func (w *Worker) noteUse(client limits.Visitor, at time.Duration, use limits.Use) {
	w.recent.Add(client, at, use)
	w.watchUse()
}

func (w *Worker) watchUse() {
	if w.recent.timer == nil {
		w.recent.timer = eventloop.CallLater(w.loop, limits.RecentStep, w.sampleUse)
	}
}

func unreportedBytes(c client) int64 { return c.BytesIn() + c.BytesOut() - c.kept().reportedBytes }

func (w *Worker) reportBytes(c client, now time.Duration) {
	bytes := unreportedBytes(c)
	c.kept().reportedBytes += bytes
	w.noteUse(visitorOf(c), now, limits.Use{Bytes: bytes})
}

func (w *Worker) noteClosed(c client, cause eventloop.Cause) {
	if cause == eventloop.CauseHandedBack {
		return
	}
	use := limits.Use{Connections: 1}
	if cause == causeBanned && c.kept().admission != countedForClient || cause == eventloop.CauseOverLimit {
		use.Refused = 1
	}
	w.reportBytes(c, clock.Now())
	w.noteUse(visitorOf(c), c.kept().began, use)
}

func (w *Worker) sampleUse() {
	now, r := clock.Now(), &w.recent
	r.timer = nil
	if r.Trim(now) || w.open > 0 {
		w.watchUse()
	}
	if w.loop.Busy()-r.busyAtLast < notableWork {
		r.busyAtLast = w.loop.Busy()
		return
	}
	w.scan(new(int), func(c client) {
		if unreportedBytes(c) >= notableBytes {
			w.reportBytes(c, now)
		}
	}, func() { eventloop.CallSoon(w.loop, func() { r.busyAtLast = w.loop.Busy() }) })
}

// Clients returns those that are open, and the heaviest of the last minute, with old processes'. It must not be called from a loop.
func (p *Process) Clients() []observe.ClientUse {
	var all []observe.ClientUse
	var mutex sync.Mutex // a loop that was stuck may answer late
	now, places := clock.Now(), map[limits.Key]int{}
	add := func(client limits.Key, open int64, use limits.Use, servers ...string) {
		mutex.Lock()
		defer mutex.Unlock()
		i, known := places[client]
		if !known {
			i, places[client], all = len(all), len(all), append(all, observe.ClientUse{Client: client})
		}
		all[i].Open += open
		all[i].Add(use)
		for _, name := range servers {
			at, listed := slices.BinarySearch(all[i].Servers, name)
			if !listed {
				all[i].Servers = slices.Insert(slices.Clip(all[i].Servers), at, name) // a copy, since the old list may have been returned
			}
		}
	}
	for _, theirs := range p.old.askClients.AskOld(struct{}{}) {
		for _, c := range theirs {
			add(c.Client, c.Open, c.Use, c.Servers...)
		}
	}
	for _, w := range p.allWorkers() {
		w.Do(func() { w.recent.Each(now, func(v limits.Visitor, use limits.Use) { add(v.Key, 0, use, *v.Server) }) })
		w.eachConn(func(c client) {
			use := limits.Use{Bytes: unreportedBytes(c)}
			if now-c.kept().began < time.Minute {
				use.Connections = 1
			} else if use.Bytes < notableBytes { // nobody knows when those moved
				use.Bytes = 0
			}
			if client := limits.KeyOf(c.known().RemoteAddr().Addr()); client != 0 {
				add(client, 1, use, c.kept().server.Name)
			}
		})
	}
	mutex.Lock()
	defer mutex.Unlock()
	return slices.Clone(all)
}
