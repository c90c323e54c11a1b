package server

import (
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/observe"
)

// ReadStats asks every loop for its stats, and adds those of old processes to the servers'. It must not be called from a loop.
func (p *Process) ReadStats() observe.Stats {
	stats := p.ownStats()
	stats.Add(p.old.stats())
	return stats
}

func (p *Process) ownStats() observe.Stats {
	states, workers := p.states.all(), p.allWorkers()
	stats := observe.Stats{Uptime: clock.Uptime(), Loops: make([]observe.LoopStats, len(workers)), DroppedLogs: p.logs.Dropped()}
	stats.OutOfDescriptors = len(workers) > 0 && workers[0].loop.Host().OutOfDescriptors()
	var asking sync.WaitGroup
	for i, w := range workers {
		asking.Go(func() { stats.Loops[i] = w.readStats(states) })
	}
	asking.Wait()

	for _, state := range states {
		server := observe.ServerStats{
			Name: state.name, Removed: state.configs.Load() == 0, MaxConnections: state.limit.Options().MaxConnections,
			Closes: map[string]int64{},
		}
		if state.datagrams.Load() {
			server.Drops = map[string]int64{}
			for reason := range drop.NumReasons {
				server.Drops[reason.String()] = state.drops.Count(reason)
			}
		}
		new(counters).addTo(&server) // so that every cause has its series from the start
		for _, w := range workers {
			if t := w.snapshot.Load().servers[state]; t != nil {
				t.addTo(&server)
			}
		}
		stats.Servers = append(stats.Servers, server)
	}
	return stats
}

func (t *counters) addTo(s *observe.ServerStats) {
	s.OpenSessions += t.openSessions
	s.BytesIn += t.bytesIn
	s.BytesOut += t.bytesOut
	s.Open += t.byCause[eventloop.CauseNone]
	s.Total += t.byCause[eventloop.CauseNone]
	for _, cause := range eventloop.Causes() {
		s.Total += t.byCause[cause]
		s.Closes[cause.String()] += t.byCause[cause]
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

func (w *Worker) readStats(states []*serverState) observe.LoopStats {
	asked, done := time.Now(), make(chan struct{})
	w.loop.Post(func() { w.takeSnapshot(states, time.Since(asked), done) })
	stuck := !w.await(done)
	latest := w.snapshot.Load()
	stats := observe.LoopStats{Connections: latest.connections, Busy: w.loop.Busy(), Lag: latest.lag, Stuck: stuck}
	if stuck {
		stats.Lag = w.loop.Host().TurnDuration()
	}
	return stats
}

func (w *Worker) takeSnapshot(states []*serverState, lag time.Duration, done chan<- struct{}) {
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
