package upstream

import (
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

// earlyTime is how soon after connecting a close is a failure. A later one may be the upstream's idle timeout.
const earlyTime = time.Second

// An attempt is a search's use of one upstream.
type attempt struct {
	entry        *entry
	target       *target
	remote       netip.Addr // once it has connected
	began        time.Duration
	connectedAt  time.Duration
	reserved     bool // it holds one of the member's connections
	knownFailing bool
}

// aimAt fills in e's placeholders.
func (s *Search) aimAt(e *entry) (err error) {
	s.attempt = attempt{entry: e, target: &e.target, knownFailing: e.failing()}
	if e.template != nil {
		if s.target, err = e.template.expand(s.client, s.pool.allowed); err != nil {
			return err
		}
	}
	if s.target.network == "unix" && s.client.CameInOnPath(s.target.address) {
		return errLoop
	}
	return nil
}

// A destination is an upstream, with its address if that differs between clients.
type destination struct {
	entry   *entry
	address string
}

func (a *attempt) destination() destination {
	if a.entry.template != nil {
		return destination{a.entry, a.target.address}
	}
	return destination{entry: a.entry}
}

// Dial opens a stream to the chosen upstream, with its PROXY header and its TLS. The loop then calls done.
func (s *Search) Dial(done func(*eventloop.Stream, error)) {
	e, client := s.entry, s.client
	d, err := e.plan.For(client, s.target.host)
	if err != nil {
		refusal := refusedError{err}
		eventloop.CallSoon(s.owner.Loop(), func() { done(nil, refusal) })
		return
	}
	if e.template != nil || e.name != nil {
		d.Resolve = e.resolve
	}
	if e.template != nil || e.name != nil || e.target.literal.IsValid() && e.permit(client, e.target.literal) != nil {
		d.Permit = func(to netip.AddrPort) error { return e.permit(client, to) }
	}
	if s.round != nil && len(s.round.failedAddresses) > 0 && e.name != nil {
		if left := s.untriedAddresses(); len(left) > 0 {
			d.Resolve = only(left)
		}
	}
	d.DialFunc(s.owner, s.target.network, s.target.address, done)
}

func (s *Search) untriedAddresses() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(s.entry.addresses()), func(address netip.Addr) bool {
		return s.round.failedAddresses[hostAddress{s.entry, address}]
	})
}

// A Lease is one of an upstream's connections. It keeps nothing of the config alive.
type Lease struct{ member *member }

// Release gives it back, and counts how it ended and the bytes that came from the upstream and went to it.
func (l Lease) Release(cause eventloop.Cause, in, out int64) {
	stats := l.member.stats
	stats.closes[cause].Add(1)
	stats.bytesIn.Add(in)
	stats.bytesOut.Add(out)
	l.member.release()
}

// Connected says that the upstream, at the given address, has taken the connection. What becomes of
// that before the upstream's first byte is for Served, Dropped or Suspect to say.
func (s *Search) Connected(remote netip.Addr) Lease {
	e := s.entry
	s.remote, s.connectedAt, s.reserved = remote, now(), false
	e.member.stats.dialSeconds.Observe((s.connectedAt - s.began).Seconds())
	s.client.SetUpstream(s.upstreamName())
	if trace := s.client.Trace(); trace != nil && !s.pool.datagrams {
		trace.DialDuration = s.connectedAt - s.began
	}
	if e.name != nil {
		e.member.noteWorking(remote)
	}
	if e.monitor != nil && e.checks.CloseIfUnhealthy {
		e.track(s.owner, remote)
	}
	return Lease{e.member}
}

// upstreamName points into nothing that would keep the pool alive.
func (s *Search) upstreamName() *string {
	if s.entry.template != nil {
		return &s.target.name
	}
	return &s.entry.member.name
}

// Served says that the upstream has sent the client its first byte.
func (s *Search) Served() {
	s.pool.noteReply()
	if p := s.entry.passive; p != nil {
		p.noteSuccess(s.began)
	}
}

// Suspect says that the upstream ended the connection before its first byte, and that the client may have caused it.
func (s *Search) Suspect() {
	if p := s.entry.passive; p != nil && now()-s.connectedAt < earlyTime {
		p.suspect()
	}
}

// Dropped is Suspect for a client that has neither sent nor closed. It reports whether
// the client can go to another upstream, or wait for one, in which case call Retry.
func (s *Search) Dropped(err error) (retry bool) {
	if now()-s.connectedAt >= earlyTime {
		return false
	}
	s.noteFailure(err)
	at := now()
	chosen := s.choose(at)
	return chosen.entry != nil || chosen.undecided || at < s.lastTry()
}

// Retry goes on with the search after Dropped.
func (s *Search) Retry() { s.tryNext() }

// Failed says that the upstream could not be used, and goes on to the next.
func (s *Search) Failed(err error) {
	s.noteFailure(err)
	s.tryNext()
}

// Cancel ends an attempt whose client has left before Connected.
func (s *Search) Cancel() {
	if s.reserved {
		s.reserved = false
		s.entry.member.release()
	}
}

func (s *Search) noteFailure(err error) {
	e, r := s.entry, s.currentRound()
	defer s.Cancel()
	if _, refused := errors.AsType[refusedError](err); refused {
		s.noteTried(e).refusal = err
		return
	}
	if handshake, ok := errors.AsType[*dial.StepError](err); ok {
		s.remote = handshake.Remote
	}
	r.dialErr = err
	s.client.SetUpstream(s.upstreamName())
	e.member.stats.dialErrors.Add(1)
	if e.monitor != nil && s.connectedAt != 0 {
		delete(e.member.trackedOn(s.owner.Loop()), s.owner)
	}
	if e.name != nil {
		if e.name.Hurry(); s.hasOtherAddress() {
			return
		}
	}

	s.noteTried(e)
	doubtful := s.clientMayHaveCaused(err)
	if !doubtful && s.lastTry() != 0 {
		r.noteFailed(s.destination(), err)
	}
	switch {
	case e.passive == nil || isOurShortage(err):
	case doubtful:
		e.passive.suspect()
	default:
		e.passive.noteFailure(err)
	}
}

// hasOtherAddress rules out the address that connected and then failed, and reports whether its host name has more.
func (s *Search) hasOtherAddress() bool {
	if !s.remote.IsValid() { // the dial has tried them all
		return false
	}
	if s.round.failedAddresses == nil {
		s.round.failedAddresses = map[hostAddress]bool{}
	}
	s.round.failedAddresses[hostAddress{s.entry, s.remote}] = true
	return len(s.untriedAddresses()) > 0
}

// clientMayHaveCaused reports whether the upstream had been told something of the client's: its address, name or protocol.
func (s *Search) clientMayHaveCaused(err error) bool {
	failed, isOpError := errors.AsType[*net.OpError](err)
	if isOpError && failed.Op == "dial" || errors.Is(err, os.ErrDeadlineExceeded) {
		return s.pool.config.Transparent && !s.pool.datagrams // which has no probe to settle a doubt
	}
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		return !s.entry.plan.HasFixedName()
	}
	return s.pool.config.Transparent || s.pool.config.HeaderVersion() != 0 || s.entry.plan.ShapedBy(s.client)
}
