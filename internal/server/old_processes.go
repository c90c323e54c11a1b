package server

import (
	"maps"
	"slices"
	"sync"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
)

// idGap is more connections than an old process can accept while the new one starts.
const idGap = 100_000_000

// oldProcesses is how the process in charge sees the connections of those that upgrades have replaced.
type oldProcesses struct {
	exchange       *handover.Exchange
	askConnections handover.Message[struct{}, []observe.ConnInfo]
	askToKill      handover.Message[map[uint64]bool, int]
	askToCount     handover.Message[string, struct{}]
	askClients     handover.Message[struct{}, []observe.ClientUse]
	askStats       handover.Message[struct{}, observe.Stats]

	mu     sync.Mutex
	latest map[int]observe.Stats // by process ID, and under 0 the sum of those that have exited
}

// joinOldProcesses prepares for both roles: to ask while in charge, and to answer when old.
func (p *Process) joinOldProcesses() {
	x, o := p.exchange, &p.old
	o.exchange, o.latest = x, map[int]observe.Stats{}
	o.askConnections = handover.Handle(x, "connections", func(struct{}, []int) []observe.ConnInfo {
		return p.ownConnections(func(observe.ConnInfo) bool { return true })
	})
	o.askToKill = handover.Handle(x, "kill", func(ids map[uint64]bool, _ []int) int {
		return p.killOwn(func(c observe.ConnInfo) bool { return ids[c.ID] })
	})
	o.askToCount = handover.Handle(x, "count clients", func(server string, _ []int) struct{} {
		p.countOpenClients(server)
		return struct{}{}
	})
	o.askClients = handover.Handle(x, "clients", func(struct{}, []int) []observe.ClientUse { return p.Clients() })
	o.askStats = handover.Handle(x, "stats", func(struct{}, []int) observe.Stats { return p.ownStats() })

	handover.Carry(x, "stats", o.refresh, func(latest map[int]observe.Stats) { maps.Copy(o.latest, latest) })
	handover.Carry(x, "last ID", p.lastConnID.Load, func(last uint64) { p.lastConnID.Store((last/idGap + 2) * idGap) })
}

func (o *oldProcesses) connections(keep func(observe.ConnInfo) bool) (found []observe.ConnInfo) {
	for _, theirs := range o.askConnections.AskOld(struct{}{}) {
		found = append(found, slices.DeleteFunc(theirs, func(c observe.ConnInfo) bool { return !keep(c) })...)
	}
	return found
}

func (o *oldProcesses) kill(choose func(observe.ConnInfo) bool) (killed int) {
	ids := map[uint64]bool{}
	for _, c := range o.connections(choose) {
		ids[c.ID] = true
	}
	for _, n := range o.askToKill.AskOld(ids) {
		killed += n
	}
	return killed
}

// stats sums up all old processes. It keeps the totals of those that have exited, so that no counter goes back.
func (o *oldProcesses) stats() observe.Stats {
	return sumStats(slices.Collect(maps.Values(o.refresh()))...)
}

func (o *oldProcesses) refresh() map[int]observe.Stats {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.Copy(o.latest, o.askStats.AskOld(struct{}{}))
	if o.exchange.Phase() == handover.TakingOver { // the older processes have yet to join this one
		return maps.Clone(o.latest)
	}
	running := o.exchange.Old()
	for pid, last := range o.latest {
		if pid == 0 || running[pid] != nil {
			continue
		}
		exited := sumStats(o.latest[0], last)
		for i := range exited.Servers {
			exited.Servers[i].Open, exited.Servers[i].OpenSessions = 0, 0
		}
		o.latest[0] = exited
		delete(o.latest, pid)
	}
	return maps.Clone(o.latest)
}

func sumStats(all ...observe.Stats) (sum observe.Stats) {
	byName := map[string]observe.ServerStats{}
	for _, stats := range all {
		sum.DroppedLogs += stats.DroppedLogs
		for _, server := range stats.Servers {
			total := byName[server.Name]
			total.Name = server.Name
			total.Add(server)
			byName[server.Name] = total
		}
	}
	sum.Servers = slices.Collect(maps.Values(byName))
	return sum
}
