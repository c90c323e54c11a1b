package server

import (
	"errors"
	"math"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// maxSessions bounds the memory of the sessions of all servers that have no max_connections.
const maxSessions = 1 << 18

var errTooManySessions = errors.New("the process has 262,144 UDP sessions, all in use; set max_connections for more")

// A session is a client's flow as its server holds it. Its life is this file, in order:
// it is accepted, admitted, routed, run by handlers and closed.
type session struct {
	layer4.Session
	record

	table        *sessionTable // nil if it was refused, and once it is to close
	older, newer *session      // in the table's list for its class
	placed       time.Duration // its LastActive when it went to the end of that list

	owed             uint32 // replies
	repliesEach      uint16
	class            class
	endsWhenAnswered bool
}

// serveSession takes a new flow through its life, on its loop.
func (s *Server) serveSession(flow *eventloop.Flow) {
	c := new(session)
	c.accept(s.Settings, flow, c)
	c.OnClose(c.closed)
	c.rated = true // by screen
	if admit(c, countedForClient) && c.enterTable() {
		s.Router.HandleSession(&c.Session)
	}
}

func (s *session) accept(server *Settings, flow *eventloop.Flow, origin layer4.SessionOrigin) {
	s.Session, s.repliesEach = layer4.Host{}.MakeSession(flow, server.Process.lastConnID.Add(1), origin), 1
	enrol(s, server, flow.Loop())
	s.server.Process.openSessions.Add(1)
}

// enterTable has a session timed out and evicted from now on. If sessions have all that they may, it takes another's place.
func (s *session) enterTable() bool {
	madeRoom := eventloop.FlowsAreScarce() && s.worker.evictOne(func(key tableKey) bool { return key.dials })
	tooMany := s.server.Limits.MaxConnections == 0 && s.server.Process.openSessions.Load() > maxSessions
	if tooMany && !madeRoom && !s.worker.evictOne(func(tableKey) bool { return true }) {
		return refuse(s, errTooManySessions)
	}
	s.worker.sessionTable(tableKey{state: s.server.state, idleTimeout: s.server.IdleTimeout}).add(s, unanswered)
	return true
}

func (s *session) known() *layer4.Client { return &s.Client }

// Socket implements layer4.Origin.
func (s *session) Socket() layer4.Socket { return s.Flow }

// ListensOn implements layer4.Origin.
func (s *session) ListensOn(address netip.AddrPort) bool {
	return s.server.listensOn(address, s.Flow, true)
}

// ListensOnPath implements layer4.Origin.
func (s *session) ListensOnPath(string) bool { return false }

// AddrsChanged implements layer4.Origin.
func (s *session) AddrsChanged() { readmit(s) }

// Admit implements layer4.Origin.
func (s *session) Admit(next layer4.Handler) bool { return admitTo(s, next) }

// Unrouted implements layer4.Origin.
func (s *session) Unrouted() { s.CloseWith(layer4.CauseNoRoute, nil) }

// EndAfterReplies implements layer4.SessionOrigin.
func (s *session) EndAfterReplies(each int) {
	s.repliesEach, s.endsWhenAnswered = uint16(min(max(each, 0), math.MaxUint16)), true
}

// AsSession implements layer4.SessionOrigin.
func (s *session) AsSession() *layer4.Session { return &s.Session }

// Received implements layer4.SessionOrigin. A datagram that was dropped is activity too, and the table must stay in its order.
func (s *session) Received(passed bool) {
	if passed {
		s.owed = min(s.owed+uint32(s.repliesEach), math.MaxInt32)
	}
	if t := s.table; t != nil && !t.dials && s.Upstream() != "" {
		t.remove(s)
		s.worker.sessionTable(tableKey{t.state, t.idleTimeout, true}).add(s, s.class)
	}
	// A datagram that was held came earlier than now.
	s.moved(s.class >= dormant || clock.Now()-s.IdleFor()-s.began >= establishedAfter)
}

// Sent implements layer4.SessionOrigin.
func (s *session) Sent() {
	if s.owed > 0 {
		if s.owed--; s.owed == 0 && s.endsWhenAnswered {
			s.Close()
		}
	}
	s.moved(s.class >= dormant)
}

// moved is the one place where activity changes a session's class.
func (s *session) moved(isEstablished bool) {
	switch {
	case s.table == nil:
	case s.repliesEach == 0:
		s.table.touch(s, oneWay)
	case isEstablished && !s.Closed():
		s.table.touch(s, established)
	case s.owed > 0:
		s.table.touch(s, unanswered)
	default:
		s.table.touch(s, answered)
	}
}

// Abort and Reset are the same for a session, which has no way to tell its client.
func (s *session) Abort(cause eventloop.Cause, err error) { s.CloseWith(cause, err) }
func (s *session) Reset(cause eventloop.Cause, err error) { s.CloseWith(cause, err) }

func (s *session) closed(cause eventloop.Cause, err error) {
	if s.table != nil {
		s.table.remove(s)
	}
	s.server.Process.openSessions.Add(-1)
	forget(s, cause, err)
}
