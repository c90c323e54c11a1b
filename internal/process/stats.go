package process

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// statsTimeout is how long ReadStats waits for a loop. One that is stuck must not hide the others.
const statsTimeout = 2 * time.Second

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
	Lag         time.Duration // how long ReadStats' own callback waited
	Stuck       bool          // it did not answer, so its counts are the last that it gave
}

// ServerStats describe one server.
type ServerStats struct {
	Name              string // its addresses
	Removed           bool   // by a reload, and some of its connections are still open
	MaxConnections    int64
	Open, Total       int64
	BytesIn, BytesOut int64                     // those of open connections too
	Closes            map[eventloop.Cause]int64 // of every cause
}

// ReadStats asks every loop for its stats. It must not be called from one.
func ReadStats() Stats {
	states, workers := serverStates.all(), allWorkers()
	stats := Stats{Uptime: time.Since(processStart), Loops: make([]LoopStats, len(workers)), DroppedLogs: droppedLogs.Load()}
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
	s.BytesIn += t.bytesIn
	s.BytesOut += t.bytesOut
	s.Open += t.byCause[eventloop.CauseNone]
	s.Total += t.byCause[eventloop.CauseNone]
	for _, cause := range eventloop.Causes() {
		s.Total += t.byCause[cause]
		s.Closes[cause] += t.byCause[cause]
	}
}

// A snapshot is one loop's counters at one moment.
type snapshot struct {
	connections int
	servers     map[*serverState]*counters
}

func (w *worker) readStats(states []*serverState) LoopStats {
	asked, lag := time.Now(), make(chan time.Duration, 1)
	w.loop.Post(func() {
		waited := time.Since(asked)
		w.snapshot.Store(w.takeSnapshot(states))
		lag <- waited
	})
	stats := LoopStats{Lag: statsTimeout}
	select {
	case stats.Lag = <-lag:
	case <-time.After(statsTimeout):
		stats.Stuck = true
	}
	stats.Connections, stats.Busy = w.snapshot.Load().connections, w.loop.Busy()
	return stats
}

// takeSnapshot reads the byte counts that streams keep anyway, so metrics cost nothing
// per message. It is one callback: a close in between would be counted twice or never.
func (w *worker) takeSnapshot(states []*serverState) *snapshot {
	servers := make(map[*serverState]*counters, len(states))
	for _, state := range states {
		servers[state] = new(*state.closedOn(w.loop))
	}
	for _, c := range w.conns {
		if t := servers[c.server.state]; t != nil {
			t.count(c, eventloop.CauseNone)
		}
	}
	return &snapshot{len(w.conns), servers}
}
