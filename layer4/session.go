package layer4

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// A SessionHandler does something with a UDP session. A module may be both that and a [Handler], and the same rules hold.
type SessionHandler interface {
	// HandleSession sets a receiver, or calls s.Next, now or from a callback. One that dials
	// makes s the new flow's owner, so that its sessions are those evicted when sockets are scarce.
	HandleSession(s *Session)
}

// A SessionReceiver takes a session's datagrams.
type SessionReceiver interface {
	// OnDatagram is given one whole datagram, which may be empty. The slice is valid until it returns, and may be changed.
	OnDatagram(s *Session, datagram []byte)
}

// A Session is a UDP client with its flow, on its way through a server's routes. Until a handler
// sets a receiver, its datagrams are held. It is an [eventloop.Owner], and ends when it is idle.
type Session struct {
	*eventloop.Flow
	Client

	receiver SessionReceiver
}

// Session returns the session of a client that sends datagrams, and nil for a stream.
func (c *Client) Session() *Session {
	if host, ok := c.shared().origin.(SessionOrigin); ok {
		return host.AsSession()
	}
	return nil
}

// Loop returns the loop that the session is on.
func (s *Session) Loop() *eventloop.Loop { return s.Flow.Loop() }

// RemoteAddr is [Client.RemoteAddr].
func (s *Session) RemoteAddr() netip.AddrPort { return s.Client.RemoteAddr() }

// LocalAddr is [Client.LocalAddr].
func (s *Session) LocalAddr() netip.AddrPort { return s.Client.LocalAddr() }

// SetReceiver chooses who gets the client's datagrams, starting with those that are held. With nil, they are held again.
func (s *Session) SetReceiver(receiver SessionReceiver) {
	until := holding
	if receiver == nil {
		until = passing
	}
	if !s.turn().allows("set a receiver", until) {
		return
	}
	s.receiver = receiver
	if receiver == nil {
		s.Flow.SetReceiver(nil)
	} else {
		s.Flow.SetReceiver((*sessionInput)(s))
	}
}

// Receiver returns what SetReceiver was given.
func (s *Session) Receiver() SessionReceiver { return s.receiver }

type sessionInput Session

func (in *sessionInput) OnDatagram(_ *eventloop.Flow, datagram []byte) {
	in.receiver.OnDatagram((*Session)(in), datagram)
}

// Receive is [eventloop.Flow.Receive].
func (s *Session) Receive(owner eventloop.Owner) *eventloop.Future[[]byte] {
	s.turn().allows("read", holding) // or else the flow is closed, and this fails
	return s.Flow.Receive(owner)
}

// Siblings returns the other sessions of the client's port that have a receiver, oldest first. Package split makes them.
func (s *Session) Siblings() (others []*Session) {
	for _, flow := range s.Host().Siblings() {
		if other, ok := flow.Host().Receiver().(*sessionInput); ok {
			others = append(others, (*Session)(other))
		}
	}
	return others
}

// RouteAlone is for a matcher of a protocol in which each datagram is a request of its own. The
// session takes no other datagram, so NeedMore counts as No, and it ends with its first reply.
func (s *Session) RouteAlone() {
	s.CloseRead()
	s.ExpectReplies(1)
	s.beginMatching().sawEOF = true
}

// Next passes the session on, with the datagrams that are held. It takes effect when the current callback returns.
// A handler that then reads or calls Next again ends the session, and is logged.
func (s *Session) Next() {
	if s.turn().allows("called Next", holding) {
		s.SetReceiver(nil)
		s.next(s)
	}
}

// HandleSession sends a session through r's routes, and passes it on if none keeps it.
func (r *Router) HandleSession(s *Session) { s.enter(s, r) }

func (s *Session) cut(err error) { s.CloseWith(eventloop.CauseHandlerError, err) }

// forStep returns the Session to give to a handler.
func (s *Session) forStep(next *step) *Session {
	if next.final != nil {
		return s
	}
	own := &struct {
		turn    turn
		session Session
	}{turn: newTurn(s, next.label)}
	own.session = Session{Flow: s.Flow, Client: Client{origin: &own.turn, id: s.id}}
	return &own.session
}

// advance runs the next handler, after finding its route.
func (s *Session) advance() {
	for s.position != nil && !s.position.hasHandler() {
		switch s.findRouteByHeld() {
		case NeedMore:
			s.waitForDatagrams()
			return
		case No:
			s.position = s.position.outer
		case Yes:
		}
	}
	s.Host().ResortHeld()
	next := s.takeStep()
	switch {
	case next == nil:
		s.origin.Unrouted()
	case s.origin.Admit(next.handler):
		host := s.Loop().Host()
		host.Blame(next.handleSession)
		next.handler.(SessionHandler).HandleSession(s.forStep(next))
		host.Blame(nil) // the callback goes on to other sessions' datagrams
	}
	s.endMatching()
}

// findRouteByHeld is findRoute with each route shown the held datagrams, from the first, until it decides.
func (s *Session) findRouteByHeld() Verdict {
	for p := s.position; int(p.route) < len(p.router.Routes); {
		if len(p.router.Routes[p.route].matchers) == 0 {
			return s.tryRoute(s.Trace())
		}
		verdict := NeedMore
		for datagram := range s.Host().Held {
			verdict = s.show(datagram)
			if verdict != NeedMore {
				break
			}
		}
		if verdict != No {
			return verdict
		}
	}
	return No
}

// show asks the current route about one datagram. A matcher that has decided is not asked about the next.
func (s *Session) show(datagram []byte) Verdict {
	m := s.beginMatching()
	if p := s.position; m.decided == nil && p.router.Routes[p.route].run == nil {
		m.decided = map[*Matcher]decision{}
	}
	m.peeked = datagram
	verdict := s.tryRoute(s.Trace())
	m.peeked = nil
	return verdict
}

// waitForDatagrams goes on with advance once the current route has decided.
func (s *Session) waitForDatagrams() {
	var timeout *eventloop.Timer
	m := s.beginMatching()
	startTimeout := func() {
		timeout = eventloop.CallLater(s, time.Duration(s.position.router.MatchingTimeout), func() {
			s.CloseWith(CauseMatchingTimeout, s.matchingTimedOut(s.BytesIn()))
		})
	}
	m.waiting = true
	if s.BytesIn() > 0 || s.Host().Holding() { // or else its first datagram comes next, and mostly decides
		startTimeout()
	}
	s.Host().OnHeld(func(datagram []byte, kept bool) {
		switch {
		case !kept:
			s.CloseWith(eventloop.CauseTooLarge, fmt.Errorf("no route was chosen by the first %d bytes", udphost.MaxHeld))
		case s.show(datagram) != NeedMore:
			timeout.Cancel()
			s.Host().OnHeld(nil)
			m.waiting = false
			s.advance()
		case timeout == nil:
			startTimeout()
		}
	})
}
