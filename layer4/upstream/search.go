package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var (
	errAllFull   = errors.New("every upstream that is up has its max_connections")
	errAllUnfit  = errors.New("every upstream is down or draining, or has weight 0")
	errUnchecked = errors.New("no upstream has passed its first check yet")
	errLoop      = refusedError{errors.New("that is the socket that the connection came in on")}
)

// A refusedError says that this client may not go to an upstream, which is no fault of the upstream's.
type refusedError struct{ error }

// An Owner is a client's connection or session.
type Owner interface {
	eventloop.Owner
	OnClose(func(eventloop.Cause, error))
	Abort(eventloop.Cause, error)
}

// A Connector is a handler's side of a [Search].
type Connector interface {
	// Connect tries the upstream that has been chosen, and then calls Connected, Failed or Cancel.
	Connect()

	// GiveUp ends the client, for which no upstream is left.
	GiveUp(cause eventloop.Cause, err error)
}

// A Search finds a client an upstream. It belongs to the client's loop, and may be used again once it has ended.
type Search struct {
	pool      *Pool
	client    *layer4.Client
	owner     Owner
	connector Connector
	arrived   time.Duration
	preferred *netip.AddrPort // of a session

	attempt
	round *round // nil until an attempt fails
	wait  *wait  // nil unless it is in the pool's queue
}

// A round tries each upstream at most once.
type round struct {
	number           uint64 // the queue's
	tried            map[*entry]bool
	failingTried     int
	walk             walk
	failedAddresses  map[hostAddress]bool
	failed           map[destination]error // that would fail any client; only kept under lb_try_duration
	dialErr, refusal error
}

func (r *round) noteFailed(to destination, err error) {
	if r.failed == nil {
		r.failed = map[destination]error{}
	}
	r.failed[to] = err
}

// A hostAddress is one of the addresses of an entry's host name.
type hostAddress struct {
	entry   *entry
	address netip.Addr
}

func (r *round) excludes(of rank) bool { return of >= failingRank && r.failingTried >= maxFailingTries }

type wait struct {
	waiter
	*eventloop.Future[struct{}]
	timeout *eventloop.Timer
	until   time.Duration
}

// Start calls the connector's Connect or GiveUp, now or later. It calls neither once the owner has ended.
func (s *Search) Start(p *Pool, client *layer4.Client, owner Owner, connector Connector) {
	*s = Search{pool: p, client: client, owner: owner, connector: connector, arrived: now()}
	s.begin()
}

func (s *Search) begin() {
	if s.pool.queue.inLine.Load() > 0 {
		s.waitUntil(cmp.Or(s.lastTry(), s.lastWait()), false)
	} else {
		s.tryNext()
	}
}

// lastTry is the end of lb_try_duration, or zero if that is off.
func (s *Search) lastTry() time.Duration {
	if limit := s.pool.config.LoadBalancing.TryDuration; limit > 0 {
		return s.arrived + time.Duration(limit)
	}
	return 0
}

// lastWait is when the client stops waiting for an undecided upstream.
func (s *Search) lastWait() time.Duration {
	return max(s.arrived, s.pool.revivedAt) + s.pool.config.HealthChecks.patience()
}

func (s *Search) choose(at time.Duration) choice {
	if e := s.preferredEntry(); e != nil {
		return choice{entry: e}
	}
	c := chooser{Pool: s.pool, key: s.pool.policy.keyFor(s.client), round: s.round, patient: at < s.lastWait()}
	return c.choose()
}

func (s *Search) tryNext() {
	for {
		at, changes := now(), s.pool.changes.Load()
		if s.pool.outdated.Load() {
			s.followRevival()
			return
		}
		chosen := s.choose(at)
		e := chosen.entry
		if e == nil {
			s.endRound(chosen, changes)
			return
		}
		if err := s.aimAt(e); err != nil {
			s.noteTried(e).refusal = fmt.Errorf("upstream %s: %w", e.target.name, err)
		} else if !s.leavesToEarlierClients(at) && e.member.reserve(e.limit) { // or another loop took its last place
			s.began, s.reserved = at, true
			e.takeTrial()
			s.stopWaiting()
			if trace := s.client.Trace(); trace != nil {
				trace.Dials++
			}
			s.connector.Connect()
			return
		}
	}
}

// leavesToEarlierClients rules out the chosen upstream for this round, with others like it, if it is failing or has failed
// a client that waits. So one that comes back serves that client first, and a long line does not dial it once each.
func (s *Search) leavesToEarlierClients(at time.Duration) bool {
	if !s.pool.queue.anyAside.Load() || at >= s.lastTry() {
		return false
	}
	if p := s.entry.passive; p != nil && !p.trial.Load() {
		if failing := p.outage.Load(); failing != nil {
			r := s.currentRound()
			r.failingTried, r.dialErr = maxFailingTries, cmp.Or(r.dialErr, failing.why)
			return true
		}
	}
	failed := s.pool.queue.failedWith(s.destination())
	for to, err := range failed {
		r := s.currentRound()
		r.noteFailed(to, err)
		r.tried[to.entry], r.dialErr = true, cmp.Or(r.dialErr, err)
	}
	return len(failed) > 0
}

func (s *Search) currentRound() *round {
	if s.round == nil {
		s.round = &round{number: s.pool.queue.round.Load(), tried: map[*entry]bool{}}
	}
	return s.round
}

func (s *Search) noteTried(e *entry) *round {
	r := s.currentRound()
	if r.tried[e] = true; s.knownFailing {
		r.failingTried++
	}
	return r
}

// endRound has the client wait, or gives up. The choice was made after the pool's given number of changes.
func (s *Search) endRound(chosen choice, changes uint64) {
	var r round
	if s.round != nil {
		r = *s.round
	}
	onlyRefused := r.refusal != nil && r.dialErr == nil && len(r.tried) >= len(s.pool.snapshot.Load().entries)
	switch {
	case chosen.undecided:
		s.waitUntil(s.lastWait(), true)
	case now() < s.lastTry() && !onlyRefused:
		s.waitUntil(s.lastTry(), s.round != nil && !chosen.full)
	case onlyRefused:
		s.giveUp(layer4.CauseRefused, r.refusal)
		return
	case r.dialErr == nil && chosen.full:
		s.giveUp(eventloop.CauseOverLimit, errAllFull)
		return
	default:
		s.giveUp(layer4.CauseUpstreamUnavailable, cmp.Or(r.dialErr, s.pool.whyNone()))
		return
	}
	if s.pool.changes.Load() != changes { // perhaps too early to find it waiting
		s.pool.queue.put(&s.wait.waiter, false)
	}
}

// whyNone explains a pool that has nothing to try.
func (p *Pool) whyNone() error {
	if err := p.sourceError(); err != nil {
		return err
	}
	if p.index.Load().rank < failingRank && p.config.HealthChecks.Active != nil && p.index.Load().available == 0 {
		return errUnchecked
	}
	return errAllUnfit
}

func (s *Search) giveUp(cause eventloop.Cause, err error) {
	s.stopWaiting()
	if entry := layer4.Log().Check(zap.WarnLevel, "a connection got no upstream: "+cause.String()); entry != nil {
		entry.Write(s.client.LogField(), zap.String("route", s.pool.Route), zap.Error(err))
	}
	s.connector.GiveUp(cause, err)
}

// waitUntil has the client choose again when it is called, and in any case at the given time.
func (s *Search) waitUntil(until time.Duration, aside bool) {
	w, q := s.wait, &s.pool.queue
	if w == nil {
		w = &wait{Future: eventloop.NewFuture[struct{}](s.owner)}
		w.waiter = waiter{arrived: s.arrived, loop: s.owner.Loop(), call: func() {
			if !w.Done() {
				s.resume(s.round != nil && s.round.number != q.round.Load())
			}
		}}
		w.AddDoneCallback(func(struct{}, error) { q.remove(&w.waiter) })
		s.wait = w
	}
	if w.until != until {
		w.timeout.Cancel()
		w.until, w.timeout = until, eventloop.CallLater(w, until-now(), func() {
			w.until = 0
			s.resume(true)
		})
	}
	if w.failed = nil; s.round != nil {
		w.failed = s.round.failed
	}
	q.put(&w.waiter, aside)
}

func (s *Search) resume(newRound bool) {
	if newRound && s.lastTry() != 0 {
		s.round = nil
	}
	s.tryNext()
}

func (s *Search) stopWaiting() {
	if w := s.wait; w != nil {
		s.wait = nil
		s.pool.queue.remove(&w.waiter)
		w.SetResult(struct{}{})
	}
}
