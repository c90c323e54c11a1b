package proxy

import (
	"fmt"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Handle implements layer4.Handler. The client is not read until an upstream has
// answered, so its bytes are all still there for whichever one does.
func (h *Handler) Handle(c *layer4.Conn) {
	d, ok := spareDials.Get().(*dial)
	if !ok {
		d = new(dial)
		d.onDialled = d.dialled
	}
	d.client = c
	d.search.Start(h.pool, &c.Client, c, d)
}

// A dial connects a client to an upstream, and lasts until that upstream's first byte.
type dial struct {
	client    *layer4.Conn
	search    upstream.Search
	stage     stage
	onDialled func(*eventloop.Stream, error)
}

// A stage is how far a connection has come before the upstream's first byte.
type stage uint8

const (
	quiet       stage = iota // the client has neither sent nor closed, so it can go to another upstream
	held                     // the client is not read until the end that this upstream is expected to send
	released                 // that end has come, and the client is read once
	clientSpoke              // it has sent or closed
	serverEnded              // the client has been given the upstream's end, and that upstream may only listen
)

// spareDials saves a fifth of all that a connection allocates, which a process with many idle ones seldom collects.
var spareDials sync.Pool

func (d *dial) finish() {
	*d = dial{onDialled: d.onDialled}
	spareDials.Put(d)
}

// Connect implements upstream.Connector.
func (d *dial) Connect() { d.search.Dial(d.onDialled) }

// GiveUp implements upstream.Connector.
func (d *dial) GiveUp(cause eventloop.Cause, err error) {
	if cause == layer4.CauseRefused {
		d.client.CloseWith(cause, err)
	} else { // a clean end would tell a client that has only sent that its bytes arrived
		d.client.Abort(cause, err)
	}
}

func (d *dial) dialled(server *eventloop.Stream, err error) {
	switch {
	case d.client.Closed(): // and with it the dial or the stream, which it owned
		d.search.Cancel()
	case err != nil:
		d.search.Failed(err)
	default:
		l := &link{server: server, dial: d}
		l.lease = d.search.Connected(server.RemoteAddr().Addr())
		server.OnClose(l.closed)
		server.SetReceiver(l)
		d.search.WatchForReset(server)
		if d.stage = quiet; d.search.ExpectsEnd() {
			d.stage = held
			eventloop.CallLater(server, d.search.ReactionTime(), l.stopHolding)
		} else {
			d.client.SetReceiver(l)
		}
	}
}

// A link is a connection to an upstream. Until the first byte or the end of each
// direction it is that stream's Receiver, and leaves the input to the relay.
type link struct {
	server *eventloop.Stream
	lease  upstream.Lease
	dial   *dial // nil once the upstream has spoken, or has been left
}

func (l *link) stopHolding() {
	if d := l.dial; d != nil && d.stage == held {
		d.stage = quiet
		d.client.SetReceiver(l)
	}
}

// OnData implements eventloop.Receiver.
func (l *link) OnData(s *eventloop.Stream, _ []byte) int {
	switch {
	case s == l.server:
		l.dial.search.Served()
		l.relay()
	case l.dial.stage == quiet:
		l.relayClient()
	default:
		l.awaitReset()
	}
	return 0
}

// OnEOF implements eventloop.Receiver.
func (l *link) OnEOF(s *eventloop.Stream, _ []byte) {
	switch d := l.dial; {
	case s != l.server && d.stage == quiet:
		l.relayClient()
	case s != l.server, d.search.AcceptEnd():
		l.relay()
	case d.stage == held:
		l.release()
	case l.retries(upstream.ErrClosedEarly):
	case d.search.MayOnlyListen():
		l.awaitMoreBytes()
	default:
		l.relay()
	}
}

func (l *link) relayClient() {
	l.dial.stage = clientSpoke
	eventloop.Relay(l.dial.client.Stream, l.server)
	l.server.SetReceiver(l)
}

// release gives the upstream what a held client has sent meanwhile. If that is nothing, the upstream's end is reported again.
func (l *link) release() {
	l.dial.stage = released
	l.dial.client.SetReceiver(l)
	eventloop.CallSoon(l.server, func() {
		if d := l.dial; d != nil && d.stage == released {
			d.stage = quiet
			l.server.SetReceiver(l)
		}
	})
}

// awaitMoreBytes passes the upstream's end on. What the client sends after that shows whether the upstream still reads.
func (l *link) awaitMoreBytes() {
	l.dial.stage = serverEnded
	eventloop.Relay(l.dial.client.Stream, l.server)
	l.dial.client.SetReceiver(l)
}

// awaitReset keeps the upstream's end from the relay, which would close both streams as soon as the client had ended too.
func (l *link) awaitReset() {
	l.dial.stage = serverEnded
	eventloop.Relay(l.dial.client.Stream, l.server)
	l.server.SetReceiver(nil)
	eventloop.CallLater(l.server, l.dial.search.ReactionTime(), func() {
		l.dial.search.Listened()
		l.relay()
	})
}

func (l *link) relay() {
	eventloop.Relay(l.dial.client.Stream, l.server)
	l.dial.finish()
	l.dial = nil
}

func (l *link) closed(cause eventloop.Cause, err error) {
	l.lease.Release(cause, l.server.BytesIn(), l.server.BytesOut())
	if l.dial == nil {
		return
	}
	broke := cause == eventloop.CauseReset || cause == eventloop.CauseTLSError || cause == eventloop.CauseNetworkError
	if !broke || l.dial.stage == serverEnded || !l.retries(fmt.Errorf("it ended the connection before its first byte: %w", err)) {
		l.relay() // which passes the end on
	}
}

// retries is for an upstream that has ended with nothing sent. It reports whether the client has gone on to another.
func (l *link) retries(err error) bool {
	switch d := l.dial; {
	case d.stage == clientSpoke || d.client.Closed():
		d.search.Suspect()
	case d.search.Dropped(err):
		l.dial = nil
		d.client.SetReceiver(nil)
		l.server.Abort(layer4.CauseUpstreamUnavailable, err)
		d.search.Retry()
		return true
	}
	return false
}
