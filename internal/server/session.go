package server

import (
	"cmp"
	"errors"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/split"
)

var errTooManySessions = errors.New("the process has 262,144 UDP sessions, all in use; set max_connections for more")

// A session is a client's flow as its server holds it. It is accepted, admitted, routed,
// run by handlers and closed. When it ends is its flow's matter: see eventloop's flow_life.go.
type session struct {
	layer4.Session
	record
}

// serveSession takes a new flow through its life, on its loop.
func (s *Server) serveSession(flow *eventloop.Flow) {
	c := new(session)
	c.accept(s.Settings, flow, s.Process.lastConnID.Add(1), c)
	c.OnClose(c.closed)

	wanted := countedForClient
	if s.MayForward(flow.RemoteAddr().Addr()) { // a load balancer is not counted, but its clients are
		wanted = countedForServer
	}
	c.rated = wanted == countedForClient // by Screen
	if admit(c, wanted) && c.startClock() {
		s.Router.HandleSession(&c.Session)
	}
}

func (s *session) accept(server *Settings, flow *eventloop.Flow, id uint64, origin layer4.SessionOrigin) {
	s.Session = layer4.Host{}.MakeSession(flow, id, origin)
	enrol(s, server, flow.Loop())
}

// startClock has a session timed out and evicted from now on. If the process has all that it may, it takes another's place.
func (s *session) startClock() bool {
	if !s.Host().Enter(s.server.state, s.idleTimeout(), s.server.Limits.MaxConnections == 0) {
		return refuse(s, errTooManySessions)
	}
	return true
}

func (s *session) idleTimeout() time.Duration {
	return cmp.Or(s.server.IdleTimeout, udphost.IdleTimeout)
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
func (s *session) Unrouted() {
	split.Unrouted(&s.Session)
	s.CloseWith(layer4.CauseNoRoute, nil)
}

// AsSession implements layer4.SessionOrigin.
func (s *session) AsSession() *layer4.Session { return &s.Session }

// Abort and Reset are the same for a session, which has no way to tell its client.
func (s *session) Abort(cause eventloop.Cause, err error) { s.CloseWith(cause, err) }
func (s *session) Reset(cause eventloop.Cause, err error) { s.CloseWith(cause, err) }

func (s *session) closed(cause eventloop.Cause, err error) {
	s.moved = errors.Is(err, errMoved)
	forget(s, cause, err)
}
