package server

import (
	"container/list"
	"errors"
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// maxUndecided bounds a shared socket's sessions that no limit covers yet. A site's client is one only until its hello is whole.
const maxUndecided = 4096

var errTooManyUndecided = errors.New("4,096 newer clients were waiting for a route")

// SharedSessions are those of one socket that the sites use for HTTP/3. Only its loop touches them.
type SharedSessions struct {
	// HandBack gives the sites a datagram that no route has kept.
	HandBack func(peer netip.AddrPort, datagram, control []byte)

	undecided list.List // of *sharedSession, oldest first
}

// A sharedSession is a session on a socket that the sites use for HTTP/3.
type sharedSession struct {
	session
	socket    *SharedSessions
	undecided *list.Element // until its clock starts
}

// Serve takes a new flow through its life. It leaves the limits until a handler is reached, since they are not for the sites' clients.
func (u *SharedSessions) Serve(s *Server, flow *eventloop.Flow) {
	if u.undecided.Len() == maxUndecided {
		oldest := u.undecided.Front().Value.(*sharedSession)
		oldest.decide()
		oldest.CloseWith(layer4.CauseEvicted, errTooManyUndecided)
	}
	c := &sharedSession{socket: u}
	c.accept(s.Settings, flow, s.Process.lastConnID.Add(1), c)
	c.OnClose(c.closed)
	c.undecided = u.undecided.PushBack(c)
	s.Router.HandleSession(&c.Session)
}

func (c *sharedSession) decide() {
	if c.undecided != nil {
		c.socket.undecided.Remove(c.undecided)
		c.undecided = nil
	}
}

// Admit implements layer4.Origin.
func (c *sharedSession) Admit(next layer4.Handler) bool {
	if !c.session.Admit(next) {
		return false
	}
	if c.undecided != nil && c.admission != uncounted {
		c.decide()
		return c.startClock()
	}
	return true
}

// Unrouted implements layer4.Origin. It gives the datagrams to the sites, whose later ones need no session.
func (c *sharedSession) Unrouted() {
	flow := c.Host()
	if !flow.Holding() { // the first comes next
		flow.OnHeld(func([]byte, bool) { c.Unrouted() })
		return
	}
	flow.TakeHeld(func(datagram []byte) { c.socket.HandBack(c.Flow.RemoteAddr(), datagram, flow.Control()) })
	c.CloseWith(eventloop.CauseHandedBack, nil)
}

func (c *sharedSession) closed(cause eventloop.Cause, err error) {
	c.decide()
	c.session.closed(cause, err)
}

// EndSessions ends all the sessions on the worker's loop, for the exit.
func (w *Worker) EndSessions() {
	w.eachConn(func(c client) {
		if c.known().IsDatagram() {
			c.Reset(eventloop.CauseShutdown, nil)
		}
	})
}
