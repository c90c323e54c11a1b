package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A source keeps a pool's entries in step with a Source.
type source struct {
	*loadedSource
	model  entry // for all of them
	latest atomic.Pointer[sourceReport]

	// Guarded by the registry's lock.
	stop     func()
	answered bool
	entries  []*entry
	byFound  map[Found]*entry
}

type sourceReport struct {
	list []Found
	err  error
}

func (p *Pool) loadSources(ctx caddy.Context) error {
	all, err := loadSources(ctx, p.config.Dynamic, p.resolvers)
	for _, loaded := range all {
		s := &source{loadedSource: loaded}
		if s.model, err = s.options.compile(ctx, p); err == nil {
			s.model.resolvers = s.servers
			sample := s.sample()
			sample.target = sample.target.on(p.network(sample.target.network))
			err = s.newEntry(sample).validate()
		}
		if err != nil {
			return fmt.Errorf("%v: %w", s, err)
		}
		p.sources = append(p.sources, s)
	}
	return err
}

func (s *source) watch(changed func()) {
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.Watch(ctx, func(list []Found, err error) {
		if before := s.latest.Load(); list == nil && before != nil {
			list = before.list
		}
		s.latest.Store(&sourceReport{list, err})
		go changed()
	})
}

// update makes the entries those of the latest list, and returns those that have come and gone.
func (s *source) update() (added, removed []*entry) {
	latest, before := s.latest.Load(), s.byFound
	if latest == nil {
		return nil, nil
	}
	s.answered, s.entries, s.byFound = true, nil, map[Found]*entry{}
	for _, found := range latest.list {
		at, err := s.place(found, s.model.pool.network("tcp"))
		if err != nil || s.byFound[found] != nil {
			continue
		}
		e := before[found]
		if e == nil {
			e = s.newEntry(at)
			added = append(added, e)
		}
		delete(before, found)
		s.entries, s.byFound[found] = append(s.entries, e), e
	}
	for _, e := range before {
		removed = append(removed, e)
	}
	return added, removed
}

func (s *source) newEntry(at placement) *entry {
	e := new(s.model)
	e.weight *= at.weight
	e.priority += at.priority
	e.setTarget(at.target, at.tlsHost)
	e.hostName = at.hostName
	return e
}

// sourceError returns why a source has no entries, or nil.
func (p *Pool) sourceError() error {
	for _, s := range p.sources {
		switch latest := s.latest.Load(); {
		case latest == nil:
			return fmt.Errorf("%v: no answer yet", s)
		case len(latest.list) == 0:
			return latest.err
		}
	}
	return nil
}

func (e *entry) subject() subject {
	return subject{e.target, e.plan, e.tlsHost, e.pool.hasUDP, e.pool.config.HeaderVersion()}
}

func (e *entry) awaitName(owner eventloop.Owner) *eventloop.Future[[]netip.Addr] {
	f := eventloop.NewFuture[[]netip.Addr](owner)
	e.name.Resolve(f)
	return f
}

func resolved(owner eventloop.Owner, addresses []netip.Addr) *eventloop.Future[[]netip.Addr] {
	f := eventloop.NewFuture[[]netip.Addr](owner)
	f.SetResult(addresses)
	return f
}

// only returns a Resolve that has the same addresses for any name.
func only(addresses []netip.Addr) func(eventloop.Owner, string, string) *eventloop.Future[[]netip.Addr] {
	return func(owner eventloop.Owner, _, _ string) *eventloop.Future[[]netip.Addr] {
		return resolved(owner, addresses)
	}
}

// probeTime is how long a silent server must keep a probe's connection open.
const probeTime = 250 * time.Millisecond

// ErrClosedEarly is the failure of an upstream that ends a connection in order, before its first byte.
var ErrClosedEarly = errors.New("it closed the connection before its first byte")

// startProbe connects as a client would, and passes if it gets a byte or is not closed at once.
func startProbe(owner eventloop.Owner, e *entry, address netip.Addr) *checkRun {
	if e.pool.datagrams {
		return e.checks.start(owner, e.subject(), address)
	}
	c := checker{ActiveChecks: &ActiveChecks{Timeout: caddy.Duration(2 * e.pool.config.Timeout()), Protocol: []byte{}}, module: probe{}}
	return c.start(owner, e.subject(), address)
}

type probe struct{ *eventloop.Future[struct{}] }

func (p probe) Start(owner eventloop.Owner, t *Target) *eventloop.Future[struct{}] {
	p.Future = eventloop.NewFuture[struct{}](owner)
	t.Dial().AddDoneCallback(func(s *eventloop.Stream, err error) {
		if err != nil {
			p.SetError(err)
			return
		}
		s.SetReceiver(p)
		s.OnClose(func(_ eventloop.Cause, err error) { p.SetError(cmp.Or(err, ErrClosedEarly)) })
		eventloop.CallLater(p, probeTime, func() { p.SetResult(struct{}{}) })
	})
	return p.Future
}

func (p probe) OnData(_ *eventloop.Stream, in []byte) int {
	p.SetResult(struct{}{})
	return len(in)
}

func (p probe) OnEOF(s *eventloop.Stream, _ []byte) {
	p.SetError(ErrClosedEarly)
	s.Close()
}
