package layer4

import (
	"fmt"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A turn is the time for which a handler that may call Next has a client. Each such handler gets a Conn or a
// Session of its own, whose origin is its turn. So a call that comes late cannot be taken for the next handler's.
type turn struct {
	Origin
	of    routable // the host's Conn or Session
	owner *Client  // in that one. It holds all the state.
	label *label
	stage stage
}

// A routable is a Conn or a Session.
type routable interface {
	eventloop.Owner
	Closed() bool
	client() *Client
	advance()
	cut(err error)
}

type stage uint8

const (
	holding stage = iota
	passing       // it has called Next, and its callback has not returned
	passed
)

func newTurn(of routable, label *label) turn {
	owner := of.client()
	return turn{Origin: owner.origin, of: of, owner: owner, label: label}
}

// turn returns nil for the host's own Client, which matchers and Terminal handlers get.
func (c *Client) turn() *turn {
	t, _ := c.origin.(*turn)
	return t
}

// shared returns the Client that holds the state.
func (c *Client) shared() *Client {
	if t := c.turn(); t != nil {
		return t.owner
	}
	return c
}

// allows reports whether the handler may still do something that is allowed up to
// the given stage. If not, it ends the client. It may be called on a nil turn.
func (t *turn) allows(deed string, until stage) bool {
	if t == nil || t.stage <= until {
		return true
	}
	if !t.of.Closed() {
		err := fmt.Errorf("the handler %s %s after it had passed the client on", t.label.handler, deed)
		Log().Error(err.Error(), t.owner.logField(t.label))
		t.of.cut(err)
	}
	return false
}

// next has the client go on once the current callback has returned.
func (c *Client) next(self routable) {
	if t := c.turn(); t != nil {
		t.stage = passing
		eventloop.CallSoon(t.of, t.handOver)
	} else {
		eventloop.CallSoon(self, self.advance)
	}
}

func (t *turn) handOver() {
	t.stage = passed
	t.of.advance()
}

// enter ends a handler's turn by sending its client through a router.
func (c *Client) enter(self routable, r *Router) {
	t := c.turn()
	if !t.allows("called a Router", holding) {
		return
	}
	if t != nil {
		t.stage, self = passed, t.of
	}
	self.client().enterRouter(r)
	self.advance()
}
