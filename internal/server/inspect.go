package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var causeKilled = eventloop.NewCause("killed") // by an operator

func infoOf(c client, now time.Duration) observe.ConnInfo {
	k := c.known()
	return observe.ConnInfo{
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

// Connections returns the open connections that keep accepts, oldest first, with those of old
// processes. Keep may run on the loops. Connections must not be called from one.
func (p *Process) Connections(keep func(observe.ConnInfo) bool) []observe.ConnInfo {
	found := append(p.ownConnections(keep), p.old.connections(keep)...)
	slices.SortFunc(found, func(a, b observe.ConnInfo) int { return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.ID, b.ID)) })
	return found
}

func (p *Process) ownConnections(keep func(observe.ConnInfo) bool) (found []observe.ConnInfo) {
	p.inspect(func(_ client, info observe.ConnInfo) {
		if keep(info) {
			found = append(found, info)
		}
	})
	return found
}

// Kill resets the connections that choose accepts, those of old processes too,
// and returns how many there were. It must not be called from a loop.
func (p *Process) Kill(choose func(observe.ConnInfo) bool) int {
	return p.killOwn(choose) + p.old.kill(choose)
}

func (p *Process) killOwn(choose func(observe.ConnInfo) bool) (killed int) {
	p.inspect(func(c client, info observe.ConnInfo) {
		if choose(info) {
			c.Reset(causeKilled, nil)
			killed++
		}
	})
	return killed
}

// inspect calls f, on one loop after another, with the connections that were open when it began.
func (p *Process) inspect(f func(client, observe.ConnInfo)) {
	now := clock.Now()
	for _, w := range p.allWorkers() {
		w.eachConn(func(c client) {
			if info := infoOf(c, now); info.Age >= 0 {
				f(c, info)
			}
		})
	}
}
