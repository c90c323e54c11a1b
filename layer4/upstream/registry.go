package upstream

import (
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
)

// leaveRetry is how often a member or a pool that no config has is looked at, while it is still in use.
const leaveRetry = time.Second

// registry holds the running config's pools, and every member that is in use. No loop ever takes its lock.
var registry = members{byName: map[string]*member{}, pools: map[*Pool]poolState{}}

type members struct {
	sync.Mutex
	byName map[string]*member
	pools  map[*Pool]poolState
}

type poolState uint8

const (
	absent poolState = iota
	running
	leaving // its config has gone, and clients still wait for it
)

// join comes before the previous config's pools leave, so what both use is never without a user.
func (r *members) join(p *Pool) {
	r.Lock()
	defer r.Unlock()
	r.enter(p, running)
}

func (r *members) enter(p *Pool, state poolState) {
	r.pools[p] = state
	p.indexing.Store(true) // there is no snapshot to index yet
	entries := slices.Clone(p.listed)
	for _, s := range p.sources {
		s.watch(func() { r.follow(p, s) })
		added, _ := s.update()
		entries = append(entries, added...)
	}
	r.add(entries, func(e *entry) bool { return r.byName[e.target.name] != nil })
	p.takeSnapshot()
	p.index.Store(p.buildIndex(new(index)))
	p.indexing.Store(false)
	if p.index.Load().changes != p.changes.Load() {
		p.changed()
	}
}

// follow brings a pool into step with a source's new answer.
func (r *members) follow(p *Pool, s *source) {
	r.Lock()
	defer r.Unlock()
	if r.pools[p] == absent {
		return
	}
	wasAnswered := s.answered
	added, removed := s.update()
	r.add(added, func(*entry) bool { return wasAnswered })
	p.takeSnapshot()
	p.changed()
	for _, e := range removed {
		r.remove(e)
	}
}

// add attaches entries to the process's state. If any has been serving, those that are new start slowly.
func (r *members) add(entries []*entry, serving func(*entry) bool) {
	late := slices.ContainsFunc(entries, serving)
	for _, e := range entries {
		m := r.byName[e.target.name]
		switch {
		case e.hasOpenHost():
			m = &member{name: e.target.name, stats: openHostStats()} // only to count this config's connections
		case m == nil:
			m = &member{name: e.target.name, created: now(), stats: newStats(e.target.name)}
			m.inheritDrain()
			if r.byName[m.name] = m; late {
				m.readyAt.Store(int64(m.created))
			}
		}
		e.attach(m)
	}
}

func (e *entry) attach(m *member) {
	e.member = m
	if e.hostName != "" {
		e.name = e.pool.names.Watch(resolve.QueryFor(e.resolvers, e.target.network, e.hostName), resolve.DefaultRefresh, func() {
			registry.Lock() // which waits for attach to finish
			defer registry.Unlock()
			e.nameChanged()
		})
	}
	if e.template == nil && e.pool.config.HealthChecks.Passive.failDuration() > 0 {
		e.passive = m.passiveFor(e)
	}
	if e.checks != nil {
		e.monitor = m.monitorFor(e)
		e.check = &Check{e.monitor.checkKey, e.pool.Place, now()}
	}
	e.shareListening()
	m.addEntry(e)
	if e.monitor != nil && e.monitor.users == 1 {
		e.monitor.loop.Post(e.monitor.start)
	}
}

// leave may be called for a pool that never joined.
func (r *members) leave(p *Pool) {
	r.Lock()
	defer r.Unlock()
	if r.pools[p] == absent {
		return
	}
	if p.queue.waiting() > 0 {
		r.pools[p] = leaving
		time.AfterFunc(leaveRetry, func() { r.leave(p) })
		return
	}
	delete(r.pools, p)
	if p.config.HealthChecks.Active != nil || len(p.sources) > 0 {
		p.outdated.Store(true)
		p.changes.Add(1) // these two reach a client that has only just begun to wait
		p.queue.callAll(false)
	}
	for _, s := range p.sources {
		s.stop()
	}
	for _, e := range p.snapshot.Load().entries {
		if r.remove(e); e.monitor != nil && e.monitor.users == 0 {
			e.member.reviewClients(e.check.key)
		}
	}
}

func (r *members) remove(e *entry) {
	m := e.member
	if e.name != nil {
		e.name.Stop()
	}
	if e.passive != nil {
		e.passive.drop()
		m.passives = slices.DeleteFunc(m.passives, func(p *passive) bool { return p.users == 0 })
	}
	if e.monitor != nil {
		e.monitor.drop()
		m.monitors = slices.DeleteFunc(m.monitors, func(other *monitor) bool { return other.users == 0 })
	}
	if m.removeEntry(e); len(m.entries) == 0 {
		m.draining.Store(false)
		r.forgetWhenUnused(m)
	}
}

func (r *members) forgetWhenUnused(m *member) {
	switch {
	case len(m.entries) > 0 || r.byName[m.name] != m:
	case m.open.Load() == 0:
		delete(r.byName, m.name)
		dialSeconds.DeleteLabelValues(m.name)
	case m.forgetTimer != nil:
		m.forgetTimer.Reset(leaveRetry)
	default:
		m.forgetTimer = time.AfterFunc(leaveRetry, func() {
			r.Lock()
			defer r.Unlock()
			r.forgetWhenUnused(m)
		})
	}
}
