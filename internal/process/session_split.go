package process

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	// maxUpstreamsOfPort bounds the copies of a datagram that no session knows for its own.
	maxUpstreamsOfPort = 4

	// maxJoined is how many sessions' splitters one session keeps. The others' datagrams are then merely unknown to it.
	maxJoined = 16
)

var (
	causeJoined = eventloop.NewCause("joined") // another session of its client's port took it over

	errPortFull = errors.New("the client's port opened a session to a fifth upstream")
)

// A split is the state of a session that may share its client's port with others.
type split struct {
	splitters [][]layer4.Splitter // its own, then those of each session that has joined it
	preferred netip.AddrPort
	handler   any // that sent it to upstream
	upstream  netip.AddrPort
}

func (s *session) splitState() *split {
	if s.split == nil {
		s.split = &split{splitters: make([][]layer4.Splitter, 1)}
	}
	return s.split
}

// Split implements layer4.SessionOrigin.
func (s *session) Split(splitter layer4.Splitter) {
	own := &s.splitState().splitters[0]
	if *own = append(*own, splitter); len(*own) == 1 {
		s.Share(s.split.claim)
		s.worker.sessions.splitBy[s.Flow] = s
	}
}

func (p *split) claim(datagram []byte) (strongest eventloop.Claim) {
	for _, ofOneSession := range p.splitters {
		if strongest = max(strongest, jointClaim(ofOneSession, datagram)); strongest == eventloop.Mine {
			break
		}
	}
	return strongest
}

func jointClaim(splitters []layer4.Splitter, datagram []byte) eventloop.Claim {
	joint := eventloop.MaybeMine
	for _, splitter := range splitters {
		claim := splitter.Claim(datagram)
		if claim == eventloop.NotMine {
			return claim
		}
		joint = max(joint, claim)
	}
	return joint
}

func (p *split) replied(s *layer4.Session, datagram []byte) {
	for _, ofOneSession := range p.splitters {
		for _, splitter := range ofOneSession {
			splitter.Replied(s, datagram)
		}
	}
}

// routedSiblings returns the other sessions of the client's port that have an upstream.
func (s *session) routedSiblings() (others []*session) {
	if s.worker.sessions.splitBy[s.Flow] == nil {
		return nil
	}
	for _, flow := range s.Siblings() {
		if other := s.worker.sessions.splitBy[flow]; other != nil && other.split.handler != nil {
			others = append(others, other)
		}
	}
	return others
}

// PreferUpstream implements layer4.SessionOrigin.
func (s *session) PreferUpstream(address netip.AddrPort) { s.splitState().preferred = address }

// PreferredUpstream implements layer4.SessionOrigin.
func (s *session) PreferredUpstream(handler any) netip.AddrPort {
	if s.split == nil {
		return netip.AddrPort{}
	}
	for _, other := range s.routedSiblings() {
		if other.split.handler == handler {
			return cmp.Or(s.split.preferred, other.split.upstream)
		}
	}
	return s.split.preferred
}

// UpstreamAddr implements layer4.SessionOrigin.
func (s *session) UpstreamAddr() netip.AddrPort {
	if s.split == nil {
		return netip.AddrPort{}
	}
	return s.split.upstream
}

// Join implements layer4.SessionOrigin. Two sessions to one upstream would
// both send it a datagram with an unknown ID, which would look like a client that moves.
func (s *session) Join(handler any, upstream netip.AddrPort) bool {
	if s.split == nil {
		return false
	}
	others, first := s.routedSiblings(), s.split.handler == nil
	for _, other := range others {
		if first && other.split.handler == handler && other.split.upstream == upstream && other.Receiver() != nil {
			other.takeOver(s)
			return true
		}
	}
	if len(others) >= maxUpstreamsOfPort {
		idlest := slices.MaxFunc(others, func(a, b *session) int { return cmp.Compare(a.IdleFor(), b.IdleFor()) })
		idlest.CloseWith(causeEvicted, errPortFull)
	}
	s.split.handler, s.split.upstream = handler, upstream
	return false
}

func (s *session) takeOver(newer *session) {
	all := append(s.split.splitters, newer.split.splitters[0]) //nolint:gocritic // it is assigned back once it is trimmed
	s.split.splitters = slices.Delete(all, 1, max(1, len(all)-maxJoined))
	for held := newer.Held(); !held.Empty() && s.Receiver() != nil; {
		held.PopWith(func(datagram []byte) { s.Receiver().OnDatagram(s.Flow, datagram) })
	}
	newer.CloseWith(causeJoined, nil)
}
