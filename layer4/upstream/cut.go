package upstream

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Check stands for one pool's active check of an upstream. It keeps nothing of the config alive.
type Check struct {
	key   string
	place Place
	since time.Duration // when the pool began to use it
}

// Check returns the chosen upstream's, or nil if there is none.
func (s *Search) Check() *Check { return s.entry.check }

// successor returns the entry whose check now applies to a client that came by c: one with the same check or, if a
// reload has left none, that of the same route, or else one of the same server with a new check. It may be nil, or have no check.
func (m *member) successor(c *Check) (best *entry) {
	bestFit := 0
	m.eachEntry(func(e *entry) {
		fit := 0
		switch same := e.check != nil && e.check.key == c.key; {
		case same && e.pool.Place == c.place:
			fit = 4
		case same:
			fit = 3
		case e.pool.Place == c.place:
			fit = 2
		case e.check != nil && e.pool.Server == c.place.Server && e.monitor.askedSince > c.since:
			fit = 1
		}
		if fit > bestFit {
			best, bestFit = e, fit
		}
	})
	return best
}

// DownBy returns why the upstream is down by that check, or by the one that has replaced it. Otherwise it returns nil.
func (l Lease) DownBy(c *Check) error {
	if e := l.member.successor(c); e != nil && e.monitor != nil {
		return e.monitor.objection(netip.Addr{})
	}
	return nil
}

// objection returns why the member, or that address of its host name, is down. Otherwise it returns nil.
func (m *monitor) objection(address netip.Addr) error {
	if v := m.verdict.Load(); v.health == Down || slices.Contains(v.failing, address) {
		return fmt.Errorf("upstream %s is down: %w", m.member.name, v.why)
	}
	return nil
}

// trackedClients are one loop's connections to a member under close_if_unhealthy.
type trackedClients map[Owner]trackedClient

type trackedClient struct {
	check   *Check
	address netip.Addr
}

func (m *member) trackedOn(loop *eventloop.Loop) trackedClients {
	return m.tracked.Get(loop, func(*eventloop.Loop) trackedClients { return trackedClients{} })
}

// track has the client cut when e goes down. That, or a reload, may have happened since the dial began.
func (e *entry) track(client Owner, address netip.Addr) {
	clients := e.member.trackedOn(client.Loop())
	client.OnClose(func(eventloop.Cause, error) { delete(clients, client) })
	judge := e
	if e.pool.outdated.Load() {
		judge = e.member.successor(e.check)
	}
	clients[client] = trackedClient{e.check, address}
	clients.review(client, judge)
}

// review puts a client under e's check, and cuts it if that is failing. It leaves the client alone if e has no say.
func (clients trackedClients) review(client Owner, e *entry) {
	tracked := clients[client]
	if e == nil || e.check == nil {
		return
	}
	if e.check.key != tracked.check.key {
		if !e.checks.CloseIfUnhealthy {
			return
		}
		clients[client] = trackedClient{e.check, tracked.address}
	}
	if why := e.monitor.objection(tracked.address); why != nil {
		client.Abort(layer4.CauseUpstreamUnavailable, why)
	}
}

// reviewClients is called when one of a member's checks has found a new failure, or has ended at a reload.
func (m *member) reviewClients(checkKey string) {
	m.tracked.Each(func(clients trackedClients) {
		successors := map[*Check]*entry{}
		for client, tracked := range clients {
			if tracked.check.key != checkKey {
				continue
			}
			e, known := successors[tracked.check]
			if !known {
				e = m.successor(tracked.check)
				successors[tracked.check] = e
			}
			clients.review(client, e)
		}
	})
}
