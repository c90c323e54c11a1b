package process

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// Stats are what the process has counted since it started.
type Stats struct {
	Uptime      time.Duration
	Loops       []LoopStats
	Servers     []ServerStats // in the order of their names
	DroppedLogs uint64
}

// LoopStats describe one loop.
type LoopStats struct {
	Connections int
	Busy        time.Duration // in all
	Lag         time.Duration // how long ReadStats' own callback waited, or the loop has been stuck
	Stuck       bool          // it did not answer, so its counts are the last that it gave
}

// ServerStats describe one server.
type ServerStats struct {
	Name              string // its addresses
	Removed           bool   // by a reload, and some of its connections are still open
	MaxConnections    int64
	Open, Total       int64
	BytesIn, BytesOut int64                          // those of open connections too
	Closes            map[eventloop.Cause]int64      // of every cause
	OpenSessions      int64                          // those of Open that are UDP
	Drops             map[eventloop.DropReason]int64 // of every reason, or nil if it has no UDP address
}

// ReadStats asks every loop for its stats. It must not be called from one.
func ReadStats() Stats {
	states, workers := serverStates.all(), allWorkers()
	stats := Stats{Uptime: clock.Uptime(), Loops: make([]LoopStats, len(workers)), DroppedLogs: droppedLogs.Load()}
	var asking sync.WaitGroup
	for i, w := range workers {
		asking.Go(func() { stats.Loops[i] = w.readStats(states) })
	}
	asking.Wait()

	for _, state := range states {
		server := ServerStats{
			Name: state.name, Removed: state.configs.Load() == 0, MaxConnections: state.maxConnections.Load(),
			Closes: map[eventloop.Cause]int64{},
		}
		if state.datagrams.Load() {
			server.Drops = map[eventloop.DropReason]int64{}
			for reason := range eventloop.NumDropReasons {
				server.Drops[reason] = state.drops.Count(reason)
			}
		}
		server.add(new(counters)) // so that every cause has its series from the start
		for _, w := range workers {
			if t := w.snapshot.Load().servers[state]; t != nil {
				server.add(t)
			}
		}
		stats.Servers = append(stats.Servers, server)
	}
	slices.SortFunc(stats.Servers, func(a, b ServerStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}

func (s *ServerStats) add(t *counters) {
	s.OpenSessions += t.openSessions
	s.BytesIn += t.bytesIn
	s.BytesOut += t.bytesOut
	s.Open += t.byCause[eventloop.CauseNone]
	s.Total += t.byCause[eventloop.CauseNone]
	for _, cause := range eventloop.Causes() {
		s.Total += t.byCause[cause]
		s.Closes[cause] += t.byCause[cause]
	}
}

// A snapshot is one loop's counters. It reads the byte counts that streams keep anyway, so
// metrics cost nothing per message. A connection that closes before the scan has come to it is added then.
type snapshot struct {
	lag         time.Duration
	connections int
	servers     map[*serverState]*counters
	nextSlot    int
}

func (s *snapshot) count(c client, cause eventloop.Cause) {
	if s.servers[c.kept().server.state] == nil {
		s.servers[c.kept().server.state] = new(counters)
	}
	s.servers[c.kept().server.state].count(c, cause)
}

func (w *worker) readStats(states []*serverState) LoopStats {
	asked, done := time.Now(), make(chan struct{})
	w.loop.Post(func() { w.takeSnapshot(states, time.Since(asked), done) })
	stuck := !w.await(done)
	latest := w.snapshot.Load()
	stats := LoopStats{Connections: latest.connections, Busy: w.loop.Busy(), Lag: latest.lag, Stuck: stuck}
	if stuck {
		stats.Lag = w.loop.Host().TurnDuration()
	}
	return stats
}

func (w *worker) takeSnapshot(states []*serverState, lag time.Duration, done chan<- struct{}) {
	s := &snapshot{lag: lag, servers: map[*serverState]*counters{}}
	for _, state := range states {
		if closed, ok := state.closed.Load(w); ok {
			s.servers[state] = new(*closed.(*counters))
		}
	}
	w.counting = append(w.counting, s)
	w.scan(&s.nextSlot, func(c client) { s.count(c, eventloop.CauseNone) }, func() {
		w.counting = slices.DeleteFunc(w.counting, func(other *snapshot) bool { return other == s })
		s.connections = w.open
		w.snapshot.Store(s)
		close(done)
	})
}
