package proxy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var (
	errAllFull  = errors.New("every upstream that is up has its max_connections")
	errAllUnfit = errors.New("every upstream is down or draining")
	errLoop     = errors.New("that is the socket that the connection came in on")
)

// Handle implements layer4.Handler. The client is not read until an upstream has
// answered, so its bytes are all still there for whichever one does.
func (h *Handler) Handle(c *layer4.Conn) {
	s := searches.Get().(*search)
	s.handler, s.client = h, c
	if limit := h.LoadBalancing.TryDuration; limit > 0 {
		s.deadline = time.Now().Add(time.Duration(limit))
	}
	s.startRound()
}

// A search finds a client an upstream that answers. A relayed connection has no more need of it.
type search struct {
	handler  *Handler
	client   *layer4.Conn
	deadline time.Time // for starting another round

	// The round, in which each upstream is tried at most once.
	untried    []*Upstream
	candidates []*Upstream
	dialErr    error
	refusal    error
	sawFull    bool

	// The attempt, which holds one of its upstream's connections.
	upstream *Upstream
	target   *target
	tls      *tls.Config
	began    time.Duration

	// Its own methods, which would otherwise be allocated for each use.
	onDialled, onReady func(*eventloop.Stream, error)
	permit             func(netip.AddrPort) error
}

var searches sync.Pool

func init() {
	searches.New = func() any {
		s := new(search)
		s.onDialled, s.onReady, s.permit = s.dialled, s.ready, s.refuseLoop
		return s
	}
}

// finish lets go of the config, which a spare search would otherwise keep alive.
func (s *search) finish() {
	clear(s.untried[:cap(s.untried)])
	clear(s.candidates[:cap(s.candidates)])
	*s = search{untried: s.untried, candidates: s.candidates, onDialled: s.onDialled, onReady: s.onReady, permit: s.permit}
	searches.Put(s)
}

func (s *search) startRound() {
	s.untried = append(s.untried[:0], s.handler.Upstreams...)
	s.dialErr, s.refusal, s.sawFull = nil, nil, false
	s.tryNext()
}

func (s *search) tryNext() {
	for u := s.choose(); u != nil; u = s.choose() {
		if err := s.aimAt(u); err != nil {
			s.refusal = fmt.Errorf("upstream %s: %w", u.Dial[0], err)
		} else if !u.state.reserve(u.MaxConnections) {
			s.sawFull = true // another loop took its last place
		} else {
			dialer := u.dialer
			dialer.Permit, s.began = s.permit, now()
			dialer.Dial(s.client, s.target.network, s.target.address).AddDoneCallback(s.onDialled)
			return
		}
	}
	s.endRound()
}

// choose takes one of the fittest from the upstreams that have not been tried, or returns nil.
func (s *search) choose() *Upstream {
	best := doubtful
	s.candidates = s.candidates[:0]
	for _, u := range s.untried {
		switch f := u.fitness(); {
		case f < best:
			best, s.candidates = f, append(s.candidates[:0], u)
		case f == best:
			s.candidates = append(s.candidates, u)
		case f == full:
			s.sawFull = true
		}
	}
	if len(s.candidates) == 0 {
		return nil
	}
	chosen := s.handler.choose(s.candidates, s.client.RemoteAddr().Addr())
	i := slices.Index(s.untried, chosen)
	s.untried = slices.Delete(s.untried, i, i+1)
	return chosen
}

// aimAt fills in u's placeholders.
func (s *search) aimAt(u *Upstream) (err error) {
	s.upstream, s.target = u, &u.target
	if u.template != nil {
		if s.target, err = u.template.expand(s.client, s.handler.allowed); err != nil {
			return err
		}
	}
	if s.target.network == "unix" && s.client.CameInOnPath(s.target.address) {
		return errLoop
	}
	s.tls, err = u.tlsFor(s.client, s.target.host)
	return err
}

func (s *search) refuseLoop(address netip.AddrPort) error {
	if s.client.CameInOn(address) {
		return errLoop
	}
	return nil
}

func (s *search) dialled(server *eventloop.Stream, err error) {
	if err == nil && !s.client.Closed() {
		if version := s.handler.proxyVersion; version != 0 {
			server.Write(clientHeader(version, s.client))
		}
		if s.tls != nil {
			s.upstream.handshake(server, s.tls).AddDoneCallback(s.onReady)
			return
		}
	}
	s.ready(server, err)
}

// ready ends the attempt.
func (s *search) ready(server *eventloop.Stream, err error) {
	u, c := s.upstream, s.client
	switch {
	case c.Closed(): // and with it the dial or the stream, which it owned
		u.state.open.Add(-1)
		s.finish()
	case err != nil:
		u.state.open.Add(-1)
		s.noteFailure(err)
		s.tryNext()
	default:
		u.state.noteSuccess(s.began)
		server.OnClose(u.state.release)
		c.SetUpstream(&s.target.name)
		eventloop.Relay(c.Stream, server)
		if u.monitor != nil && s.handler.HealthChecks.Active.CloseIfUnhealthy {
			u.monitor.track(c)
		}
		s.finish()
	}
}

func (s *search) noteFailure(err error) {
	u := s.upstream
	if errors.Is(err, errLoop) {
		s.refusal = err
		return
	}
	if dialErr, ok := errors.AsType[*net.OpError](err); !ok || dialErr.Op != "dial" {
		err = fmt.Errorf("TLS with %s: %w", s.target.name, err)
	}
	s.dialErr = err
	s.client.SetUpstream(&s.target.name)
	u.state.dialErrors.Inc()
	clientsFault := s.tls != u.usualTLS && isAboutWhatWasAsked(err)
	if u.template == nil && !clientsFault && !isOurShortage(err) {
		u.state.noteFailure(&s.handler.HealthChecks.Passive, err)
	}
}

// isAboutWhatWasAsked reports whether another server name or ALPN protocol might have got through the handshake.
func isAboutWhatWasAsked(err error) bool {
	alert, isOpError := errors.AsType[*net.OpError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	return wrongName || isOpError && alert.Op == "remote error"
}

func (s *search) endRound() {
	c := s.client
	onlyRefused := s.refusal != nil && s.dialErr == nil && !s.sawFull && len(s.untried) == 0
	if left := time.Until(s.deadline); left > 0 && !onlyRefused {
		eventloop.CallLater(c, min(left, time.Duration(s.handler.LoadBalancing.TryInterval)), s.startRound)
		return
	}

	// A reset, since a clean end would tell a client that has only sent that its bytes arrived.
	err := cmp.Or(s.dialErr, errAllUnfit)
	switch {
	case onlyRefused:
		err = s.refusal
		c.CloseWith(layer4.CauseRefused, err)
	case s.dialErr == nil && s.sawFull:
		err = errAllFull
		c.Abort(eventloop.CauseOverLimit, err)
	default:
		c.Abort(layer4.CauseUpstreamUnavailable, err)
	}
	cause, _ := c.Cause()
	if entry := layer4.Log().Check(zap.WarnLevel, "a connection got no upstream: "+cause.String()); entry != nil {
		entry.Write(c.LogField(), zap.Error(err))
	}
	s.finish()
}
