package split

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

// Prefer is for a matcher that has called Add, and knows where an earlier session of the same connection went.
func Prefer(s *layer4.Session, upstream netip.AddrPort) { stateOf(s).preferred = upstream }

// Preferred returns what a matcher prefers, or else where handler sent another session of the client's port, or zero.
func Preferred(s *layer4.Session, handler any) netip.AddrPort {
	st := stateOf(s)
	if st == nil {
		return netip.AddrPort{}
	}
	for _, other := range st.routedSiblings() {
		if other.handler == handler {
			return cmp.Or(st.preferred, other.upstream)
		}
	}
	return st.preferred
}

// Join says where handler is sending a session. If it sent another of the client's port there, that one takes over this
// one's held datagrams and splitters, this one is closed, and Join returns true. Otherwise both would send the upstream
// each datagram that neither knows, which would look like a client that moves. A port has at most four upstreams.
func Join(s *layer4.Session, handler any, upstream netip.AddrPort) bool {
	st := stateOf(s)
	if st == nil {
		return false
	}
	others := st.routedSiblings()
	for _, other := range others {
		if st.handler == nil && other.handler == handler && other.upstream == upstream {
			other.takeOver(st)
			return true
		}
	}
	if len(others) >= maxUpstreamsOfPort {
		idlest := slices.MaxFunc(others, func(a, b *state) int { return cmp.Compare(a.session.IdleFor(), b.session.IdleFor()) })
		idlest.session.CloseWith(layer4.CauseEvicted, errPortFull)
	}
	st.handler, st.upstream = handler, upstream
	return false
}

// Upstream returns what Join was last told, for a session that has a Splitter.
func Upstream(s *layer4.Session) netip.AddrPort {
	if st := stateOf(s); st != nil {
		return st.upstream
	}
	return netip.AddrPort{}
}

// routedSiblings returns the other sessions of the client's port that have an upstream.
func (st *state) routedSiblings() (others []*state) {
	for _, sibling := range st.session.Siblings() {
		if other := stateOf(sibling); other != nil && other.handler != nil {
			others = append(others, other)
		}
	}
	return others
}

func (st *state) takeOver(newer *state) {
	st.splitters = append(st.splitters, newer.splitters[0])
	st.splitters = slices.Delete(st.splitters, 1, max(1, len(st.splitters)-maxJoined))
	newer.session.Host().TakeHeld(st.session.Host().Deliver)
	newer.session.CloseWith(causeJoined, nil)
}
