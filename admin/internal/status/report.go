// Package status gathers the state of a process, and decides what is wrong with
// it. The status command, the status page and ioloop_ready all take its word.
package status

import (
	"maps"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/handlers/lookup"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// A Report is the state of a process at one moment.
type Report struct {
	Time        time.Time       `json:"time"`
	Uptime      float64         `json:"uptime_seconds"`
	Problems    []Problem       `json:"problems"` // the worst first
	Loops       []Loop          `json:"loops"`
	Servers     []Server        `json:"servers"`
	Upstreams   []pool.Status   `json:"upstreams"`
	Pools       []pool.Overview `json:"pools"`
	Lookups     []lookup.Stats  `json:"lookups"`
	DroppedLogs uint64          `json:"dropped_log_entries"`
	Settings    state.Report    `json:"settings"`

	OldProcesses []upgrade.OldProcess `json:"old_processes"`
}

// A Loop is the state of one loop.
type Loop struct {
	Connections int     `json:"connections"`
	BusyShare   float64 `json:"busy_share"`
	Lag         float64 `json:"lag_seconds"`
	Stuck       bool    `json:"stuck"`
}

// A Server is what one server has counted, with old processes.
type Server struct {
	Server         string           `json:"server"`
	Removed        bool             `json:"removed"`
	Open           int64            `json:"open"`
	MaxConnections int64            `json:"max_connections,omitempty"`
	Total          int64            `json:"total"`
	BytesIn        int64            `json:"bytes_in"`
	BytesOut       int64            `json:"bytes_out"`
	Closes         map[string]int64 `json:"closes"`
	UDP            bool             `json:"udp,omitempty"`
	Sessions       int64            `json:"udp_sessions,omitempty"`
	Drops          map[string]int64 `json:"dropped_datagrams,omitempty"`
}

// A Period is two readings of the counters. What they counted before it is no longer a problem.
type Period struct {
	Before, Now observe.Stats
	Name        string // such as "in the last minute"
}

// Read returns the state of a process at the end of a period. It must not be called from a loop.
func Read(r *root.Root, period Period) Report {
	now, pools := period.Now, pool.Of(r)
	report := Report{
		Time: time.Now(), Uptime: now.Uptime.Seconds(), DroppedLogs: now.DroppedLogs,
		Loops: period.loops(), Servers: []Server{}, Upstreams: pools.Upstreams(), Pools: pools.Pools(),
		Lookups: append([]lookup.Stats{}, lookup.Of(r).Status()...), Settings: state.Of(r).Report(), OldProcesses: upgrade.Of(r).OldProcesses(),
	}
	for _, s := range now.Servers {
		report.Servers = append(report.Servers, Server{
			Server: s.Name, Removed: s.Removed, Open: s.Open, MaxConnections: s.MaxConnections,
			Total: s.Total, BytesIn: s.BytesIn, BytesOut: s.BytesOut, Closes: growthOf(nil, s.Closes),
			UDP: s.Drops != nil, Sessions: s.OpenSessions, Drops: growthOf(nil, s.Drops),
		})
	}
	report.Problems = Judge(report, period)
	return report
}

func (p Period) loops() []Loop {
	loops := []Loop{}
	for i, loop := range p.Now.Loops {
		busy := loop.Busy
		if i < len(p.Before.Loops) { // a reload may have added it
			busy -= p.Before.Loops[i].Busy
		}
		share := min(float64(busy)/float64(max(p.Length(), 1)), 1)
		if loop.Stuck {
			share = 1 // a turn is counted when it ends
		}
		loops = append(loops, Loop{loop.Connections, share, loop.Lag.Seconds(), loop.Stuck})
	}
	return loops
}

// Length returns the time between the readings.
func (p Period) Length() time.Duration { return p.Now.Uptime - p.Before.Uptime }

// Growth returns by how much each server's counters have grown, by the server's name.
func (p Period) Growth() map[string]Server {
	earlier := map[string]observe.ServerStats{}
	for _, s := range p.Before.Servers {
		earlier[s.Name] = s
	}
	growth := map[string]Server{}
	for _, s := range p.Now.Servers {
		before := earlier[s.Name]
		growth[s.Name] = Server{
			Total: max(s.Total-before.Total, 0), BytesIn: max(s.BytesIn-before.BytesIn, 0), BytesOut: max(s.BytesOut-before.BytesOut, 0),
			Closes: growthOf(before.Closes, s.Closes), Drops: growthOf(before.Drops, s.Drops),
		}
	}
	return growth
}

// growthOf leaves out what has not grown.
func growthOf(before, now map[string]int64) map[string]int64 {
	growth := map[string]int64{}
	for name, n := range now {
		if n > before[name] {
			growth[name] = n - before[name]
		}
	}
	return growth
}

// Open returns how many connections are open, in old processes too.
func (r Report) Open() (n int64) {
	for _, s := range r.Servers {
		n += s.Open
	}
	return n
}

// Full reports whether the server has reached max_connections.
func (s Server) Full() bool { return !s.Removed && s.MaxConnections > 0 && s.Open >= s.MaxConnections }

// Refused returns how many of its clients a ban or a limit has turned away.
func (s Server) Refused() int64 {
	return s.Closes[eventloop.CauseOverLimit.String()] + s.Closes["banned"]
}

// UnusualCloses leaves out the causes that mean all went well.
func (s Server) UnusualCloses() map[string]int64 {
	closes := maps.Clone(s.Closes)
	delete(closes, eventloop.CauseDone.String())
	delete(closes, eventloop.CauseHandedBack.String())
	if s.UDP { // that is how its sessions end
		delete(closes, eventloop.CauseIdleTimeout.String())
	}
	return closes
}
