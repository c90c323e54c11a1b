package process

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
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

func infoOf(c client, now time.Duration) ConnInfo {
	k := c.known()
	return ConnInfo{
		ID: k.ID(), Client: k.RemoteAddr(), Network: networkOf(k), Server: c.kept().server.Name, ServerName: k.ServerName(), Upstream: k.Upstream(),
		Listen: c.kept().server.Listen, Age: now - c.kept().began, BytesIn: c.BytesIn(), BytesOut: c.BytesOut(), Closing: c.Closed(),
	}
}

func networkOf(c *layer4.Client) string {
	switch {
	case c.IsDatagram():
		return "udp"
	case c.RemoteAddr().IsValid():
		return "tcp"
	}
	return "unix"
}

// Connections returns the open connections that keep accepts, oldest first. Keep
// runs on the loops. Connections must not be called from one.
func Connections(keep func(ConnInfo) bool) (found []ConnInfo) {
	now := clock.Now()
	for _, w := range allWorkers() {
		w.eachConn(func(c client) {
			if info := infoOf(c, now); info.Age >= 0 && keep(info) {
				found = append(found, info)
			}
		})
	}
	slices.SortFunc(found, func(a, b ConnInfo) int { return cmp.Compare(a.ID, b.ID) })
	return found
}

// Kill resets the connections that choose accepts, and returns how many there were. It must not be called from a loop.
func Kill(choose func(ConnInfo) bool) (killed int) {
	now := clock.Now()
	for _, w := range allWorkers() {
		w.eachConn(func(c client) {
			if info := infoOf(c, now); info.Age >= 0 && choose(info) {
				c.Reset(layer4.CauseKilled, nil)
				killed++
			}
		})
	}
	return killed
}
