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
	return l.newPass(c, kind), nil
}

func (l *Limit) newPass(c *layer4.Client, kind Kind) *Pass {
	if l.Options().MaxConnectionsPerIP > 0 {
		l.Young.Add(c)
	}
	pass := &Pass{limit: l, client: KeyOf(c.RemoteAddr().Addr()), kind: kind, earlier: PassOf(c)}
	c.SetValue(passKey{}, pass)
	return pass
}

// Names returns those of the limits that gave p and the earlier passes, for [Registry.Readmit]. It may be called on nil.
func (p *Pass) Names() (names []Name) {
	for ; p != nil; p = p.earlier {
		names = append(names, p.limit.name)
	}
	return names
}

// Readmit counts a session that has moved here in an upgrade at the limits that it had passed, whatever they allow now.
func (r *Registry) Readmit(c *layer4.Client, names []Name, onClose func(func(eventloop.Cause, error))) {
	for _, name := range names {
		r.mu.Lock()
		l := r.limit(name)
		l.Open.Acquire(None)
		r.mu.Unlock()
		pass := l.newPass(c, Datagram)
		if pass.client != 0 {
			l.Clients.Acquire(pass.client, None)
		}
		onClose(pass.Closed)
	}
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
	wasReleased := p.released.Swap(true)
	if !wasReleased {
		p.limit.release(p.client)
	}
}
