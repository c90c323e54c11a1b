package pool

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/queue"
)

var (
	errAllFull   = errors.New("every upstream that is up has its max_connections")
	errAllUnfit  = errors.New("every upstream is down or draining, or has weight 0")
	errUnchecked = errors.New("no upstream has passed its first check yet")
	errLoop      = refusedError{errors.New("that is the socket that the connection came in on")}
)

// A refusedError says that this client may not go to an upstream, which is no fault of the upstream's.
type refusedError struct{ error }

// An owner is a client's connection or session.
type owner interface {
	eventloop.Owner
	OnClose(func(eventloop.Cause, error))
	Abort(eventloop.Cause, error)
}

// A connector is the part of a search that differs between TCP and UDP.
type connector interface {
	// connect tries the member that has been chosen, and then calls connected, failed or cancel.
	connect()
	// giveUp says that no member is left.
	giveUp(cause eventloop.Cause, err error)
}

// A search finds a client an upstream. It belongs to the client's loop, and may be used again once it has ended.
type search struct {
	live      *livePool
	client    *layer4.Client
	owner     owner
	connector connector
	network   network
	port      uint16          // in place of each member's own, or zero
	preferred *netip.AddrPort // of a session
	picked    *member         // by the policy, just before
	arrived   time.Duration
	counted   bool // among the pool's searches

	choice choice
	attempt
	round *round // nil until an attempt fails
	wait  *wait  // nil unless it is in a queue
}

// An attempt is a search's use of one member.
type attempt struct {
	member       *member
	target       *upstream.Address
	lease        Lease      // until it has connected
	remote       netip.Addr // once it has
	began        time.Duration
	knownFailing bool
}

// A round tries each member at most once.
type round struct {
	number          uint64 // the queue's
	tried           map[*member]bool
	dropped         map[*member]bool // that ended this client's connection, and get no second one in any round
	failingTried    int
	failedAddresses map[hostAddress]bool
	failed          queue.Failures // only kept under lb_try_duration

	dialErr, dropErr, refusal error
}

// A hostAddress is one of the addresses of a member's host name.
type hostAddress struct {
	member  *member
	address netip.Addr
}

func (r *round) excludes(m *member) bool { return r != nil && (r.tried[m] || r.dropped[m]) }

// start calls the connector's connect or giveUp, now or later. It calls neither once the owner has ended.
func (s *search) start(p *Pool) {
	s.live, s.arrived = p.live, now()
	s.choice.client, s.choice.network = s.client, s.network
	s.enter()
	if s.live.queue.HasLine() && !s.isRemembered() {
		s.note(nil, "waits behind earlier clients")
		s.waitIn(&s.live.queue, cmp.Or(s.lastTry(), s.arrived+s.pool().plan.Patience), false)
	} else {
		s.tryNext()
	}
}

// pool returns the one whose settings apply now, which for a declared pool is the newest.
func (s *search) pool() *Pool { return s.live.snapshot.Load().pool }

// enter keeps the pool's sources and checks running, until leave.
func (s *search) enter() {
	if !s.counted {
		s.counted = true
		s.live.searches.Add(1)
	}
}

func (s *search) leave() {
	if s.counted {
		s.counted = false
		s.live.searches.Add(-1)
	}
}

// lastTry is the end of lb_try_duration, or zero if that is off.
func (s *search) lastTry() time.Duration {
	if limit := s.pool().config.LoadBalancing.TryDuration; limit > 0 {
		return s.arrived + time.Duration(limit)
	}
	return 0
}

// maxRechoices bounds how often a client that finds nothing looks again, because the pool changed while it looked.
const maxRechoices = 3

func (s *search) tryNext() {
	s.enter()
	for rechoices := 0; ; {
		at, changes := now(), s.live.changes.Load()
		chosen := s.choose(at)
		switch {
		case chosen.member != nil:
			taken := s.take(chosen, at)
			if taken {
				s.connector.connect()
				return
			}
		case s.live.changes.Load() != changes && rechoices < maxRechoices:
			rechoices++
		default:
			s.endRound(chosen, changes)
			return
		}
	}
}

// take reserves a connection of the chosen member. If it reports false, choose again.
func (s *search) take(chosen chosen, at time.Duration) bool {
	m := chosen.member
	if err := s.aimAt(m); err != nil {
		s.noteFailure(refusedError{fmt.Errorf("upstream %s: %w", m.Address.Name, err)})
		return false
	}
	left := s.leaveToEarlierClients(at)
	if left {
		return false
	}
	lease, ok := m.reserve(m.Limit)
	if !ok { // another loop took its last place
		return false
	}
	ok = chosen.bound || s.confirm(m)
	ok = ok && s.remember(chosen, &lease)
	if !ok {
		lease.end(false)
		return false
	}
	s.lease, s.began = lease, at
	m.health.TakeTrial(s.network)
	s.stopWaiting()
	s.explain(chosen)
	return true
}

// confirm looks again once the connection is counted. So nobody comes to an upstream that was seen to be drained and idle.
func (s *search) confirm(m *member) bool {
	if m.pool.phase.Load() == stopped { // and no longer follows the settings
		if _, draining := m.pool.registry.state.DrainOf(m.Address.Name, m.pool.place.Pool); draining {
			s.noteTried(m)
			return false
		}
	}
	c := m.condition()
	return c.has(isListed) && !c.has(isDraining)
}

// aimAt fills in a member's placeholders, and the port.
func (s *search) aimAt(m *member) (err error) {
	s.attempt = attempt{member: m, knownFailing: m.condition().has(failsTCP << s.network)}
	s.target, err = m.AddressFor(s.client)
	if err != nil {
		return err
	}
	switch unix := s.target.Network == "unix"; {
	case unix && s.client.CameInOnPath(s.target.Dial):
		return errLoop
	case unix && (s.port != 0 || s.network == udp):
		return errors.New("a Unix socket has no ports, and takes no UDP")
	case s.port != 0 && s.port != s.target.Port():
		s.target = s.target.WithPort(s.port)
	}
	return nil
}

// onOtherPort reports whether the client is for a port other than the member's own, which says nothing of the member.
func (s *search) onOtherPort(m *member) bool { return s.port != 0 && s.port != m.Address.Port() }

func (s *search) destination() queue.Destination {
	if s.target != &s.member.Address {
		return queue.Destination{Upstream: s.member, Address: s.target.Dial}
	}
	return queue.Destination{Upstream: s.member}
}

// leaveToEarlierClients rules out the chosen member for this round, with others like it, if it is failing or has failed
// a client that waits. So one that comes back serves that client first, and a long line does not dial it once each.
func (s *search) leaveToEarlierClients(at time.Duration) bool {
	if !s.live.queue.HasAside() || at >= s.lastTry() {
		return false
	}
	if outage := s.member.health.Outage(s.network); outage != nil && !s.member.health.OffersTrial(s.network) && s.port == 0 {
		r := s.noteTried(s.member)
		r.failingTried, r.dialErr = maxFailingTries, cmp.Or(r.dialErr, outage.Why)
		return true
	}
	failed := s.live.queue.FailedWith(s.destination())
	for to, err := range failed {
		r := s.currentRound()
		r.failed[to], r.tried[to.Upstream.(*member)], r.dialErr = err, true, cmp.Or(r.dialErr, err)
	}
	return len(failed) > 0
}

func (s *search) currentRound() *round {
	if s.round == nil {
		s.round = &round{number: s.live.queue.Round(), tried: map[*member]bool{}, dropped: map[*member]bool{}, failed: queue.Failures{}}
	}
	return s.round
}

func (s *search) noteTried(m *member) *round {
	r := s.currentRound()
	r.tried[m] = true
	if s.knownFailing {
		r.failingTried++
	}
	return r
}

// endRound has the client wait, or gives up. The choice was made after the pool's given number of changes.
func (s *search) endRound(chosen chosen, changes uint64) {
	var r round
	if s.round != nil {
		r = *s.round
	}
	size := len(s.live.snapshot.Load().members)
	hopeless := r.dialErr == nil && len(r.tried)+len(r.dropped) > 0 && (len(r.tried)+len(r.dropped) >= size || chosen.bound)
	line := cmp.Or(chosen.queue, &s.live.queue)
	switch {
	case chosen.undecidedUntil != 0:
		s.note(nil, "waits for a first check, or a source's first answer")
		s.waitIn(line, chosen.undecidedUntil, true)
	case now() < s.lastTry() && !hopeless:
		s.note(nil, "waits for an upstream")
		s.waitIn(line, s.lastTry(), !chosen.full && (s.round != nil || chosen.bound))
	case hopeless && r.dropErr == nil && r.refusal != nil:
		s.giveUp(layer4.CauseRefused, r.refusal)
		return
	case r.dialErr == nil && chosen.full:
		s.giveUp(eventloop.CauseOverLimit, cmp.Or(chosen.why, errAllFull))
		return
	default:
		s.giveUp(layer4.CauseUpstreamUnavailable, cmp.Or(r.dialErr, r.dropErr, chosen.why, s.whyNone()))
		return
	}
	if s.live.changes.Load() != changes { // perhaps too early to find it waiting
		line.Put(&s.wait.Waiter, false)
	}
}

// whyNone explains a pool that has nothing to try.
func (s *search) whyNone() error {
	p := s.pool()
	if p.census[s.network].hasAny(1 << checking) {
		return errUnchecked
	}
	return cmp.Or(p.sourceError(), errAllUnfit)
}

func (s *search) giveUp(cause eventloop.Cause, err error) {
	s.stopWaiting()
	s.leave()
	s.explain(chosen{})
	if entry := layer4.Log().Check(zap.WarnLevel, "a connection got no upstream: "+cause.String()); entry != nil {
		place := s.pool().placeFor(s.network)
		where := zap.String("route", place.Route)
		if place.Pool != "" {
			where = zap.String("pool", place.Pool)
		}
		entry.Write(s.client.LogField(), where, zap.Error(err))
	}
	s.connector.giveUp(cause, err)
}

// A wait is a client's time in a queue.
type wait struct {
	queue.Waiter
	*eventloop.Future[struct{}]
	queue   *queue.Queue
	timeout *eventloop.Timer
	until   time.Duration
}

// waitIn has the client choose again when it is called, and in any case at the given time.
func (s *search) waitIn(q *queue.Queue, until time.Duration, aside bool) {
	if s.wait != nil && s.wait.queue != q {
		s.stopWaiting()
	}
	if s.wait == nil {
		s.wait = s.newWait(q)
	}
	w := s.wait
	if w.until != until {
		w.timeout.Cancel()
		w.until, w.timeout = until, eventloop.CallLater(w.Future, until-now(), func() {
			w.until = 0
			s.resume(true)
		})
	}
	w.Failed = nil
	if s.round != nil {
		w.Failed = s.round.failed
	}
	q.Put(&w.Waiter, aside)
}

func (s *search) newWait(q *queue.Queue) *wait {
	w := &wait{Future: eventloop.NewFuture[struct{}](s.owner), queue: q}
	w.Waiter = queue.Waiter{Arrived: s.arrived, Interval: s.pool().plan.TryInterval, Loop: s.owner.Loop()}
	w.Call = func() {
		if !w.Done() {
			s.resume(s.round != nil && s.round.number != s.live.queue.Round())
		}
	}
	w.AddDoneCallback(func(_ struct{}, err error) {
		if err != nil && s.wait == w { // the client has gone
			q.Remove(&w.Waiter)
			s.leave()
		}
	})
	return w
}

func (s *search) resume(newRound bool) {
	if before := s.round; newRound && before != nil && s.lastTry() != 0 {
		s.round = nil
		if len(before.dropped) > 0 {
			r := s.currentRound()
			r.dropped, r.dropErr = before.dropped, before.dropErr
		}
	}
	s.tryNext()
}

func (s *search) stopWaiting() {
	if w := s.wait; w != nil {
		s.wait = nil
		w.queue.Remove(&w.Waiter)
		w.SetResult(struct{}{})
	}
}
