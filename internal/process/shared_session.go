package process

import (
	"container/list"
	"errors"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// maxUndecided bounds a shared socket's sessions that no limit covers yet. A site's client is one only until its hello is whole.
const maxUndecided = 4096

var errTooManyUndecided = errors.New("4,096 newer clients were waiting for a route")

// A sharedSession is a session on a socket that the sites use for HTTP/3.
type sharedSession struct {
	session
	socket    *sharedUDP
	undecided *list.Element // until it enters a table
}

// serveSession leaves the limits until a handler is reached, since they are not for the sites' clients.
func (u *sharedUDP) serveSession(flow *eventloop.Flow) {
	if u.undecided.Len() == maxUndecided {
		oldest := u.undecided.Front().Value.(*sharedSession)
		oldest.decide()
		oldest.CloseWith(layer4.CauseEvicted, errTooManyUndecided)
	}
	c := &sharedSession{socket: u}
	c.accept(u.server.Settings, flow, c)
	c.OnClose(c.closed)
	c.undecided = u.undecided.PushBack(c)
	u.server.Router.HandleSession(&c.Session)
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
		return c.enterTable()
	}
	return true
}

// Unrouted implements layer4.Origin. It gives the datagrams to the sites, whose later ones need no session.
func (c *sharedSession) Unrouted() {
	held := c.Held()
	if held.Empty() { // the first comes next
		c.OnHeld(func([]byte, bool) { c.Unrouted() })
		return
	}
	peer := c.Flow.RemoteAddr()
	for datagram := range held.All {
		c.socket.sites.clients.handedBack(peer, datagram)
		c.socket.giveToSites(peer, datagram, c.Control())
	}
	held.Clear()
	c.CloseWith(eventloop.CauseHandedBack, nil)
}

func (c *sharedSession) closed(cause eventloop.Cause, err error) {
	c.decide()
	c.session.closed(cause, err)
}
