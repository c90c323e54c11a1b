package observe

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/limits"
)

// ConnInfo describes a connection at one moment.
type ConnInfo struct {
	ID                uint64
	Client            netip.AddrPort // zero for a Unix socket
	Network           string         // tcp, udp or unix
	Server            string         // its name
	Listen            []string       // its addresses
	ServerName        string         // the client's own text
	Upstream          string
	Age               time.Duration
	BytesIn, BytesOut int64 // from and to the client
	Closing           bool  // it has ended, and is delivering its output
}

// ClientUse is what one client has open, and has done in the last minute.
type ClientUse struct {
	Client  limits.Key
	Servers []string // that it has used, by name
	Open    int64
	limits.Use
}

// Stats are what the process has counted since it started, and those before it in a line of upgrades.
type Stats struct {
	Uptime      time.Duration
	Loops       []LoopStats
	Servers     []ServerStats // in the order of their names
	DroppedLogs uint64

	OutOfDescriptors bool // for a new client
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
	Name              string
	Removed           bool // by a reload, and some of its connections are still open
	MaxConnections    int64
	Open, Total       int64
	BytesIn, BytesOut int64            // those of open connections too
	Closes            map[string]int64 // of every cause
	OpenSessions      int64            // those of Open that are UDP
	Drops             map[string]int64 // of every reason, or nil if it has no UDP address
}

// Add adds another process's counts to the servers'. A server that only that one has is listed while it has connections.
func (s *Stats) Add(other Stats) {
	s.DroppedLogs += other.DroppedLogs
	places := map[string]int{}
	for i, server := range s.Servers {
		places[server.Name] = i
	}
	for _, server := range other.Servers {
		i, known := places[server.Name]
		if !known && server.Open == 0 {
			continue
		}
		if !known {
			i = len(s.Servers)
			s.Servers = append(s.Servers, ServerStats{Name: server.Name, Removed: true})
		}
		s.Servers[i].Add(server)
	}
	slices.SortFunc(s.Servers, func(a, b ServerStats) int { return cmp.Compare(a.Name, b.Name) })
}

// Add adds the counts of the same server in another process.
func (s *ServerStats) Add(other ServerStats) {
	s.Open += other.Open
	s.Total += other.Total
	s.BytesIn += other.BytesIn
	s.BytesOut += other.BytesOut
	s.OpenSessions += other.OpenSessions
	s.Closes = sum(s.Closes, other.Closes)
	s.Drops = sum(s.Drops, other.Drops)
}

func sum(a, b map[string]int64) map[string]int64 {
	if a == nil {
		return maps.Clone(b)
	}
	for key, n := range b {
		a[key] += n
	}
	return a
}
