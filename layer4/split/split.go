// Package split is for a protocol on UDP, such as QUIC, that has several connections on one client port. A matcher
// gives each session a [Splitter] with [Add], and a handler that dials asks [Preferred] and then calls [Join].
package split

import (
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/resume"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Splitter tells a session's datagrams from the others that come from its client's port.
type Splitter interface {
	// Claim is asked about each later datagram. One that no session claims is routed afresh, as a new session.
	// Of one session's splitters, NotMine beats Mine, which beats MaybeMine.
	Claim(datagram []byte) eventloop.Claim

	// Replied sees each datagram that s is given for the client.
	Replied(s *layer4.Session, datagram []byte)
}

// state is kept by a session that has a Splitter.
type state struct {
	session   *layer4.Session
	splitters [][]Splitter // its own, then those of each session that has joined it
	preferred netip.AddrPort
	handler   any // that sent it to upstream
	upstream  netip.AddrPort
	answer    []byte // if no route takes it
}

type stateKey struct{}

func stateOf(s *layer4.Session) *state {
	st, _ := s.Value(stateKey{}).(*state)
	return st
}

// Add gives a session a splitter, unless it has one of that type. Call it whatever the matcher's verdict.
func Add[T Splitter](s *layer4.Session, splitter T) {
	st := begin(s)
	latest := &st.splitters[len(st.splitters)-1]
	for _, earlier := range *latest {
		if _, same := earlier.(T); same {
			return
		}
	}
	*latest = append(*latest, splitter)
}

// begin returns a session's state, and makes it if there is none.
func begin(s *layer4.Session) *state {
	st := stateOf(s)
	if st == nil {
		st = &state{session: s, splitters: make([][]Splitter, 1)}
		s.SetValue(stateKey{}, st)
		s.Share(st.claim)
		s.AddFilter(st.watch)
		resume.Add(s, st, 1)
	}
	return st
}

// AnswerIfUnrouted is for a matcher whose protocol has an answer to the first datagram, in case no route takes the session.
func AnswerIfUnrouted(s *layer4.Session, answer []byte) { begin(s).answer = answer }

// Unrouted is for the host. It sends that answer, if there is one.
func Unrouted(s *layer4.Session) {
	if st := stateOf(s); st != nil && st.answer != nil {
		s.Send(st.answer)
	}
}

func (st *state) claim(datagram []byte) (strongest eventloop.Claim) {
	for _, ofOneSession := range st.splitters {
		strongest = max(strongest, jointClaim(ofOneSession, datagram))
		if strongest == eventloop.Mine {
			break
		}
	}
	return strongest
}

func jointClaim(splitters []Splitter, datagram []byte) eventloop.Claim {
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

// watch is a filter that drops nothing.
func (st *state) watch(datagram []byte, toClient bool) bool {
	if !toClient {
		return true
	}
	for _, ofOneSession := range st.splitters {
		for _, splitter := range ofOneSession {
			splitter.Replied(st.session, datagram)
		}
	}
	return true
}
