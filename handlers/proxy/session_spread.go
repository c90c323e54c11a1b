package proxy

import (
	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// A spreader is the receiver of a session with requests. It has a link to each upstream that it has used.
type spreader struct {
	client  *layer4.Session
	options *sessionOptions
	pool    *pool.Pool // nil in a session that only waits for replies
	port    uint16
	chooser pool.Chooser

	links   map[pool.Seat]*flowLink
	current *flowLink
	left    int          // datagrams until the next choice
	dial    *sessionDial // for which the client's datagrams are held
}

type spreaderKey struct{}

func newSpreader(s *layer4.Session, options *sessionOptions, p *pool.Pool, port uint16) *spreader {
	sp := &spreader{client: s, options: options, pool: p, port: port, links: map[pool.Seat]*flowLink{}}
	sp.chooser.Holds = func(seat pool.Seat) bool { return sp.links[seat] != nil }
	s.SetValue(spreaderKey{}, sp)
	s.SetReceiver(sp)
	return sp
}

func spreaderOf(s *layer4.Session) *spreader { return s.Value(spreaderKey{}).(*spreader) }

// ownPool may be called on nil.
func (sp *spreader) ownPool() *pool.Pool {
	if sp == nil {
		return nil
	}
	return sp.pool
}

// OnDatagram implements layer4.SessionReceiver.
func (sp *spreader) OnDatagram(_ *layer4.Session, datagram []byte) {
	if sp.current != nil && sp.left > 0 {
		sp.left--
		sp.current.forward(datagram)
		return
	}
	if sp.pool.Replaced() { // the next goes by the new config
		sp.client.CloseRead()
	}
	pick := sp.chooser.Choose(sp.pool, &sp.client.Client)
	sp.current, sp.left = sp.links[pick.Seat()], sp.options.requests-1
	if sp.current != nil && pick.OnTrial() { // only a dial can show that it is back
		l := sp.current
		l.server.Close()
		l.release(eventloop.CauseDone)
		sp.remove(l)
	}
	if sp.current != nil {
		sp.current.forward(datagram)
		return
	}

	d := newSessionDial(sp.client, sp.options, sp.port)
	d.spreader, sp.dial = sp, d
	d.keep(datagram)
	d.search.StartWith(sp.pool, sp.client, pick, d)
	if sp.dial == d {
		d.watchClient()
		sp.client.SetReceiver(nil)
	}
}

// dialled takes a dial's link. That may come late, in place of one that was refused.
func (sp *spreader) dialled(d *sessionDial, l *flowLink) {
	if other := sp.links[l.lease.Seat()]; other != nil && other != l { // two dials waited for one upstream
		other.server.Close()
		other.release(eventloop.CauseDone)
		sp.remove(other)
	}
	sp.links[l.lease.Seat()] = l
	if sp.dial == d {
		sp.current, sp.dial = l, nil
		sp.client.SetReceiver(sp)
	}
}

func (sp *spreader) dialFailed(d *sessionDial, cause eventloop.Cause, err error) {
	if sp.dial == d {
		sp.dial = nil
		sp.client.SetReceiver(sp)
	}
	sp.endIfAlone(cause, err)
}

func (sp *spreader) remove(l *flowLink) {
	if sp.links[l.lease.Seat()] == l {
		delete(sp.links, l.lease.Seat())
	}
	if sp.current == l {
		sp.current = nil
	}
}

func (sp *spreader) linkEnded(l *flowLink, cause eventloop.Cause, err error) {
	sp.remove(l)
	sp.endIfAlone(cause, err)
}

// endIfAlone ends a session that has no upstream left.
func (sp *spreader) endIfAlone(cause eventloop.Cause, err error) {
	if len(sp.links) == 0 && sp.dial == nil {
		sp.client.CloseWith(cause, err)
	}
}
