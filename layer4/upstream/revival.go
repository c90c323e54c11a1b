package upstream

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A client that is being routed or dialled during a reload can come to a pool after it has left the registry.
// Its checks and lookups have stopped by then. So the client goes to a copy, which runs them while clients wait for it.

// followRevival has the search go on, later, in a copy of its pool.
func (s *Search) followRevival() {
	s.stopWaiting()
	left, revived := s.pool, eventloop.NewFuture[*Pool](s.owner)
	revived.AddDoneCallback(func(p *Pool, err error) {
		if err == nil {
			s.pool, s.round = p, nil
			s.begin()
		}
	})
	go func() { // a loop must not take the registry's lock
		p := registry.revive(left)
		revived.Loop().Post(func() { revived.SetResult(p) })
	}()
}

func (r *members) revive(left *Pool) *Pool {
	r.Lock()
	defer r.Unlock()
	if r.pools[left.revival] == absent {
		p := left.clone()
		r.enter(p, leaving)
		time.AfterFunc(leaveRetry, func() { r.leave(p) })
		left.revival = p
	}
	return left.revival
}

// clone returns a pool with the same options that has not joined. Call it with the registry's lock.
func (p *Pool) clone() *Pool {
	c := &Pool{
		config: p.config, Place: p.Place, datagrams: p.datagrams, policy: p.policy,
		allowed: p.allowed, resolvers: p.resolvers, names: p.names, hasUDP: p.hasUDP, healthLog: p.healthLog, revivedAt: now(),
	}
	c.queue.interval = p.queue.interval
	c.replies.Store(p.replies.Load())
	for _, e := range p.listed {
		e = new(*e)
		e.pool = c
		c.listed = append(c.listed, e)
	}
	for _, s := range p.sources {
		latest := s.latest.Load()
		s = &source{loadedSource: s.loadedSource, model: s.model}
		s.latest.Store(latest)
		s.model.pool = c
		c.sources = append(c.sources, s)
	}
	return c
}
