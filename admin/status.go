package admin

import (
	"net/http"
	"time"

	"github.com/caddy-ioloop/ioloop/handlers/lookup"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// busySample is how long the loops are watched for their busy share. Keeping a running one would wake an idle process.
const busySample = 200 * time.Millisecond

type status struct {
	Time        time.Time             `json:"time"`
	Uptime      seconds               `json:"uptime_seconds"`
	Loops       []loopStatus          `json:"loops"`
	Servers     []serverStatus        `json:"servers"`
	Upstreams   []upstream.Status     `json:"upstreams"`
	Pools       []upstream.PoolStatus `json:"pools"`
	Lookups     []lookup.Stats        `json:"lookups"`
	DroppedLogs uint64                `json:"dropped_log_entries"`

	OldProcesses []upgrade.OldProcess `json:"old_processes"`
}

type seconds = float64

type loopStatus struct {
	Connections int     `json:"connections"`
	BusyShare   float64 `json:"busy_share"`
	Lag         seconds `json:"lag_seconds"`
	Stuck       bool    `json:"stuck"`
}

type serverStatus struct {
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

func getStatus(*http.Request) (any, error) { return readStatus(), nil }

func readStatus() status {
	before := server.Of(root.Process()).ReadStats()
	time.Sleep(busySample)
	now := server.Of(root.Process()).ReadStats()

	s := status{
		Time: time.Now(), Uptime: now.Uptime.Seconds(), DroppedLogs: now.DroppedLogs,
		Loops: []loopStatus{}, Servers: []serverStatus{},
		Upstreams: registry().Upstreams(), Pools: registry().Pools(), OldProcesses: upgrade.Of(root.Process()).OldProcesses(),
		Lookups: append([]lookup.Stats{}, lookup.Status()...),
	}
	for i, loop := range now.Loops {
		busy := loop.Busy
		if i < len(before.Loops) { // a reload may have added it
			busy -= before.Loops[i].Busy
		}
		share := min(float64(busy)/float64(now.Uptime-before.Uptime), 1)
		if loop.Stuck {
			share = 1 // a turn is counted when it ends
		}
		s.Loops = append(s.Loops, loopStatus{loop.Connections, share, loop.Lag.Seconds(), loop.Stuck})
	}
	for _, server := range now.Servers {
		s.Servers = append(s.Servers, serverStatus{
			Server: server.Name, Removed: server.Removed, Open: server.Open, MaxConnections: server.MaxConnections,
			Total: server.Total, BytesIn: server.BytesIn, BytesOut: server.BytesOut, Closes: withoutZeros(server.Closes),
			UDP: server.Drops != nil, Sessions: server.OpenSessions, Drops: withoutZeros(server.Drops),
		})
	}
	return s
}

func withoutZeros(counts map[string]int64) map[string]int64 {
	some := map[string]int64{}
	for name, n := range counts {
		if n > 0 {
			some[name] = n
		}
	}
	return some
}
