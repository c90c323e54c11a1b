package limits

import (
	"errors"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Pass is a client's place in the counts of a route's limit. It can outlive the
// client's stream: a connection that goes back to Caddy's sites stays counted until it closes.
type Pass struct {
	limit    *Limit
	client   Key
	kind     Kind
	earlier  *Pass // of another limit that the client has passed
	released atomic.Bool
}

type passKey struct{}

// Admit applies all of a route's limit to a new client. Have the Pass told when the client closes.
func (l *Limit) Admit(c *layer4.Client, kind Kind) (*Pass, error) {
	address := c.RemoteAddr().Addr()
	if why := l.CheckRates(address, kind); why != nil {
		return nil, why
	}
	why := l.acquire(KeyOf(address))
	if errors.Is(why, ErrClientFull) && l.Young.MakeRoomFor(c) {
		l.Clients.Acquire(KeyOf(address), None) // the evicted session releases its counts a moment later
		l.Open.Acquire(None)
	} else if why != nil {
		return nil, why
	}
	if l.Options().MaxConnectionsPerIP > 0 {
		l.Young.Add(c)
	}
	pass := &Pass{limit: l, client: KeyOf(address), kind: kind, earlier: PassOf(c)}
	c.SetValue(passKey{}, pass)
	return pass, nil
}

// PassOf returns a client's last Pass, or nil.
func PassOf(c *layer4.Client) *Pass {
	pass, _ := c.Value(passKey{}).(*Pass)
	return pass
}

// Closed gives the place up, unless a connection has gone back to the sites.
func (p *Pass) Closed(cause eventloop.Cause, _ error) {
	if cause != eventloop.CauseHandedBack || p.kind == Datagram {
		p.release()
	}
}

// ReleaseAll gives up the places of p and the earlier passes. Any goroutine may call it, more than once, and on nil.
func (p *Pass) ReleaseAll() {
	for ; p != nil; p = p.earlier {
		p.release()
	}
}

func (p *Pass) release() {
	if !p.released.Swap(true) {
		p.limit.release(p.client)
	}
}
