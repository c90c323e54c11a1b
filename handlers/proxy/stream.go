package proxy

import (
	"errors"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// Handle implements layer4.Handler. The client is not read until an upstream has
// accepted, so its bytes are all still there for whichever one does.
func (h *Handler) Handle(c *layer4.Conn) {
	port, err := h.portFor(&c.Client)
	if err != nil {
		c.CloseWith(layer4.CauseRefused, err)
		return
	}
	o, ok := spareOpenings.Get().(*opening)
	if !ok {
		o = new(opening)
		o.onConnected = o.connected
	}
	o.client, o.request.Port = c, port
	o.request.Connect(h.pool, c, o.onConnected)
}

// An opening is a connection's start, up to the upstream's first byte.
type opening struct {
	client      *layer4.Conn
	request     pool.Request
	early       pool.Outcome // what it would be if the upstream ended now
	onConnected func(*eventloop.Stream, pool.Lease, error)
}

// spareOpenings saves a third of all that a connection allocates, which a process with many idle ones seldom collects.
var spareOpenings sync.Pool

func (o *opening) connected(server *eventloop.Stream, lease pool.Lease, err error) {
	if err != nil {
		turnAway(o.client, err)
		return
	}
	l := &link{server: server, lease: lease, opening: o}
	o.early = pool.Dropped
	server.OnClose(l.closed)
	server.SetReceiver(l)
	o.client.SetReceiver(l)
}

func turnAway(c *layer4.Conn, err error) {
	cause := layer4.CauseUpstreamUnavailable
	if none, ok := errors.AsType[*pool.NoUpstreamError](err); ok {
		cause = none.Cause
	}
	declined := dial.Decline(c, cause, err)
	if declined {
		return
	}
	if cause == layer4.CauseRefused {
		c.CloseWith(cause, err)
	} else { // a clean end would tell a client that has only sent that its bytes arrived
		c.Abort(cause, err)
	}
}

// A link is a connection to an upstream. Until the first byte or the end of each
// direction it is that stream's Receiver, and leaves the input to the relay.
type link struct {
	server  *eventloop.Stream
	lease   pool.Lease
	opening *opening // nil once the outcome has been reported
}

// OnData implements eventloop.Receiver.
func (l *link) OnData(s *eventloop.Stream, _ []byte) int {
	if s == l.server {
		l.report(pool.Answered, nil)
	} else {
		l.relayClient(pool.Unanswered)
	}
	return 0
}

// OnEOF implements eventloop.Receiver.
func (l *link) OnEOF(s *eventloop.Stream, _ []byte) {
	if s == l.server {
		l.report(l.earlyEnd(), nil)
	} else {
		l.relayClient(pool.Abandoned)
	}
}

// relayClient starts the client's direction. The client can then go to no other upstream.
func (l *link) relayClient(early pool.Outcome) {
	l.opening.early = early
	eventloop.Relay(l.opening.client.Stream, l.server)
	l.server.SetReceiver(l)
}

// earlyEnd returns the outcome if the upstream ends the connection before its first byte.
func (l *link) earlyEnd() pool.Outcome {
	if client := l.opening.client; client.Closed() || l.opening.early == pool.Unanswered && client.PeerClosed() {
		return pool.Abandoned
	}
	return l.opening.early
}

func (l *link) closed(cause eventloop.Cause, err error) {
	l.release(cause)
	switch {
	case l.opening == nil:
	case cause == eventloop.CauseReset, cause == eventloop.CauseTLSError, cause == eventloop.CauseNetworkError:
		l.report(l.earlyEnd(), err)
	default:
		l.report(pool.Abandoned, nil)
	}
}

// release gives up the link's place in the pool, once.
func (l *link) release(cause eventloop.Cause) {
	if l.lease != (pool.Lease{}) {
		l.lease.Release(cause, l.server.BytesIn(), l.server.BytesOut())
		l.lease = pool.Lease{}
	}
}

// report has the relay pass on whatever the upstream has done, unless the pool sends the client to another.
func (l *link) report(outcome pool.Outcome, err error) {
	o := l.opening
	l.opening = nil
	again := o.request.Report(outcome, err)
	if again {
		l.release(layer4.CauseUpstreamUnavailable) // before the pool chooses again, which would count this connection
		o.client.SetReceiver(nil)
		l.server.Abort(layer4.CauseUpstreamUnavailable, err)
		return
	}
	eventloop.Relay(o.client.Stream, l.server)
	o.client = nil
	spareOpenings.Put(o)
}
