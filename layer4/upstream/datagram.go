package upstream

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// sessionOwner is a session as an [Owner]. It has no way to be cut but to end.
type sessionOwner struct{ *layer4.Session }

func (s sessionOwner) Abort(cause eventloop.Cause, err error) { s.CloseWith(cause, err) }

// StartSession is Start for a pool of [layer4.Datagrams]. The upstream at the preferred
// address, if that is valid, is tried first, provided that it may have new clients.
//
// The connector's Connect calls Locate, then ConnectFlow. It calls Connected once it has
// a flow, Served at the first reply, and Refused if no address of the upstream is left.
func (s *Search) StartSession(p *Pool, session *layer4.Session, preferred netip.AddrPort, connector Connector) {
	*s = Search{pool: p, client: &session.Client, owner: sessionOwner{session}, connector: connector, arrived: now()}
	if preferred.IsValid() {
		s.preferred = new(preferred)
	}
	s.begin()
}

// preferredEntry returns nil if there is none that the client can have.
func (s *Search) preferredEntry() *entry {
	if s.preferred == nil || s.round != nil {
		return nil
	}
	for _, e := range s.pool.snapshot.Load().entries {
		if e.isAt(*s.preferred) && e.available() && !e.full() {
			return e
		}
	}
	return nil
}

func (e *entry) isAt(address netip.AddrPort) bool {
	if e.template == nil && e.target.port() != address.Port() {
		return false
	}
	return e.target.literal.Addr() == address.Addr() || e.name != nil && slices.Contains(e.name.Addresses(), address.Addr())
}

func (t *target) port() uint16 {
	_, text, _ := net.SplitHostPort(t.address)
	port, _ := parsePort(text)
	return uint16(port)
}

// Locate calls found, now or later, with the chosen upstream's addresses in the order in which to try them.
// They are appended to buffer. It is called with ErrCanceled if the session ends first.
func (s *Search) Locate(buffer []netip.AddrPort, found func([]netip.AddrPort, error)) {
	to := s.target
	if to.literal.IsValid() {
		found(append(buffer, to.literal), nil)
		return
	}
	resolved := func(addresses []netip.Addr, err error) {
		for _, address := range addresses {
			buffer = append(buffer, netip.AddrPortFrom(address, to.port()))
			if last := len(buffer) - 1; s.preferred != nil && buffer[last] == *s.preferred {
				buffer[0], buffer[last] = buffer[last], buffer[0]
			}
		}
		found(buffer, err)
	}
	lookup := s.entry.resolve(s.owner, to.network, to.host)
	if lookup.Done() {
		resolved(lookup.Result())
	} else {
		eventloop.WithTimeout(s.owner, s.DialTimeout(), lookup).AddDoneCallback(resolved)
	}
}

// DialTimeout returns the chosen upstream's dial_timeout.
func (s *Search) DialTimeout() time.Duration { return s.pool.config.Timeout() }

// ConnectFlow opens a flow to one of the addresses from Locate. The header, if any, goes in front of its datagrams.
func (s *Search) ConnectFlow(to netip.AddrPort) (flow *eventloop.Flow, header []byte, err error) {
	d, err := s.entry.plan.For(s.client, s.target.host)
	if err != nil {
		return nil, nil, refusedError{err}
	}
	if err := s.entry.permit(s.client, to); err != nil {
		return nil, nil, err
	}
	if !reaches(s.target.network, to.Addr()) {
		return nil, nil, refusedError{fmt.Errorf("%s cannot be reached over %s", to.Addr(), s.target.network)}
	}
	if flow, err = d.ConnectFlow(s.owner, to); err == nil && d.Header != nil {
		header = d.Header(nil)
	}
	return flow, header, err
}

// Answered is Served for a flow to the given address.
func (s *Search) Answered(from netip.Addr) {
	if s.Served(); s.entry.name != nil {
		s.entry.member.noteWorking(from)
	}
}

// Refused is Failed for an upstream all of whose addresses have been tried.
func (s *Search) Refused(err error) {
	if isOurShortage(err) && !s.pool.config.Transparent { // the next upstream would fare no better
		s.Cancel()
		s.giveUp(eventloop.CauseOverLimit, err)
		return
	}
	s.remote = netip.Addr{}
	s.Failed(err)
}

// offerTrial takes the place of a probe where we have no datagram that the upstream would answer.
// The next session that the policy gives it shows whether it works, and goes on to another if not.
func (p *passive) offerTrial() {
	if p.outage.Load() != nil && !p.trial.Swap(true) {
		p.member.eachEntry(func(e *entry) {
			if e.passive == p {
				e.pool.changed()
			}
		})
	}
	p.scheduleProbe()
}

// takeTrial is for the session that has chosen e.
func (e *entry) takeTrial() {
	if p := e.passive; p != nil && p.trial.Load() && p.trial.Swap(false) {
		e.pool.changed()
	}
}
