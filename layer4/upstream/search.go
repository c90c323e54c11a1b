package upstream

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var (
	errAllFull  = errors.New("every upstream that is up has its max_connections")
	errAllUnfit = errors.New("every upstream is down or draining")
	errLoop     = refusedError{errors.New("that is the socket that the connection came in on")}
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

// A Search finds a client an upstream. It may be used again once it has ended.
type Search struct {
	client    *layer4.Client
	owner     Owner
	connector Connector
	entry     *entry
	target    *target
	began     time.Duration // this attempt
	retry     *retry        // nil until an attempt fails
}

// A retry is the history of a search that did not succeed at once.
type retry struct {
	deadline time.Duration // for starting another round

	// The round, in which each upstream is tried at most once.
	tried            []*entry
	dialErr, refusal error
}

// Start calls the connector's Connect or GiveUp, now or later.
func (s *Search) Start(p *Pool, client *layer4.Client, owner Owner, connector Connector) {
	*s = Search{client: client, owner: owner, connector: connector, began: now()}
	s.tryNext(p)
}

func (s *Search) history(p *Pool) *retry {
	if s.retry == nil {
		s.retry = &retry{deadline: s.began + time.Duration(p.LoadBalancing.TryDuration)}
	}
	return s.retry
}

func (s *Search) tryNext(p *Pool) {
	e, sawFull := s.choose(p)
	for ; e != nil; e, sawFull = s.choose(p) {
		if err := s.aimAt(e); err != nil {
			r := s.history(p)
			r.tried, r.refusal = append(r.tried, e), fmt.Errorf("upstream %s: %w", e.Dial[0], err)
		} else if e.member.reserve(e.limit) {
			s.began = now()
			s.connector.Connect()
			return
		}
	}
	s.endRound(p, sawFull)
}

// choose takes one of the fittest from the upstreams that have not been tried, or returns nil.
func (s *Search) choose(p *Pool) (chosen *entry, sawFull bool) {
	best, candidates := doubtful, make([]*entry, 0, len(p.entries))
	for _, e := range p.entries {
		switch f := e.fitness(); {
		case s.retry != nil && slices.Contains(s.retry.tried, e):
		case f < best:
			best, candidates = f, append(candidates[:0], e)
		case f == best:
			candidates = append(candidates, e)
		case f == full:
			sawFull = true
		}
	}
	if len(candidates) == 0 {
		return nil, sawFull
	}
	return p.choose(candidates, s.client.RemoteAddr().Addr()), sawFull
}

// aimAt fills in e's placeholders.
func (s *Search) aimAt(e *entry) (err error) {
	s.entry, s.target = e, &e.target
	if e.template != nil {
		if s.target, err = e.template.expand(s.client, e.pool.allowed); err != nil {
			return err
		}
	}
	if s.target.network == "unix" && s.client.CameInOnPath(s.target.address) {
		return errLoop
	}
	return nil
}

// Dial opens a stream to the chosen upstream, with its PROXY header and its TLS.
func (s *Search) Dial() *eventloop.Future[*eventloop.Stream] {
	d, err := s.entry.dialerFor(s.client, s.target.host)
	if err != nil {
		refused := eventloop.NewFuture[*eventloop.Stream](s.owner)
		refused.SetError(refusedError{err})
		return refused
	}
	if literal, err := netip.ParseAddrPort(s.target.address); err != nil || s.client.CameInOn(literal) {
		d.Permit = s.refuseLoop
	}
	return d.Dial(s.owner, s.target.network, s.target.address)
}

func (s *Search) refuseLoop(address netip.AddrPort) error {
	if s.client.CameInOn(address) {
		return errLoop
	}
	return nil
}

// Connected says that the upstream has taken the client. Call release when they have parted.
func (s *Search) Connected() (release func(eventloop.Cause, error)) {
	e := s.entry
	e.member.noteSuccess(s.began)
	s.client.SetUpstream(&s.target.name)
	if e.monitor != nil && e.pool.HealthChecks.Active.CloseIfUnhealthy {
		e.monitor.track(s.owner)
	}
	return e.member.release
}

// Cancel gives back the upstream's place, for a client that has left.
func (s *Search) Cancel() { s.entry.member.open.Add(-1) }

// Failed releases the upstream, notes its failure, and goes on to the next.
func (s *Search) Failed(err error) {
	s.Cancel()
	e, r := s.entry, s.history(s.entry.pool)
	r.tried = append(r.tried, e)
	if _, refused := errors.AsType[refusedError](err); refused {
		r.refusal = err
	} else {
		r.dialErr = err
		s.client.SetUpstream(&s.target.name)
		e.member.dialErrors.Inc()
		clientsFault := e.clientShapesTLS(s.client) && isAboutWhatWasAsked(err)
		if e.template == nil && !clientsFault && !isOurShortage(err) {
			e.member.noteFailure(&e.pool.HealthChecks.Passive, err)
		}
	}
	s.tryNext(e.pool)
}

// isAboutWhatWasAsked reports whether another server name or ALPN protocol might have got through the handshake.
func isAboutWhatWasAsked(err error) bool {
	alert, isOpError := errors.AsType[*net.OpError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	return wrongName || isOpError && alert.Op == "remote error"
}

func (s *Search) endRound(p *Pool, sawFull bool) {
	r := s.history(p)
	onlyRefused := r.refusal != nil && r.dialErr == nil && len(r.tried) == len(p.entries)
	if left := r.deadline - now(); left > 0 && !onlyRefused {
		*r = retry{deadline: r.deadline}
		eventloop.CallLater(s.owner, min(left, time.Duration(p.LoadBalancing.TryInterval)), func() { s.tryNext(p) })
		return
	}
	cause, err := layer4.CauseUpstreamUnavailable, cmp.Or(r.dialErr, errAllUnfit)
	if onlyRefused {
		cause, err = layer4.CauseRefused, r.refusal
	} else if r.dialErr == nil && sawFull {
		cause, err = eventloop.CauseOverLimit, errAllFull
	}
	if entry := layer4.Log().Check(zap.WarnLevel, "a connection got no upstream: "+cause.String()); entry != nil {
		entry.Write(s.client.LogField(), zap.Error(err))
	}
	s.connector.GiveUp(cause, err)
}
