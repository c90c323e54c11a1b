package proxy

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// A flowLink is a session's flow to an upstream, and that flow's receiver.
type flowLink struct {
	client  *layer4.Session
	server  *eventloop.Flow
	lease   upstream.Lease
	checked bool
	dial    *sessionDial // nil once the upstream has answered
	header  *flowHeader  // while datagrams need one
	outage  outage       // zero after each reply
}

type flowHeader struct {
	bytes []byte
	once  bool
}

func (l *flowLink) use(server *eventloop.Flow, header []byte, once bool) {
	if l.server, l.header = server, nil; header != nil {
		l.header = &flowHeader{header, once}
	}
	server.SetReceiver(l)
	server.OnClose(l.closed)
}

func (l *flowLink) release(cause eventloop.Cause) {
	var in, out int64
	if l.server != nil {
		in, out = l.server.BytesIn(), l.server.BytesOut()
	}
	l.lease.Release(cause, in, out)
	l.server = nil
}

// closed is also called for a flow that was refused, by when the link has another or none.
func (l *flowLink) closed(eventloop.Cause, error) {
	if l.server == nil || !l.server.Closed() {
		return
	}
	cause, _ := l.server.Cause()
	if ended, _ := l.client.Cause(); l.dial != nil && ended == eventloop.CauseDone { // it expected no reply, and got no refusal
		l.dial.search.Served()
	}
	l.release(cause)
}

var spareDatagrams = sync.Pool{New: func() any { return new([]byte) }}

func (l *flowLink) send(datagram []byte) {
	if l.header == nil {
		l.server.Send(datagram)
		return
	}
	joined := spareDatagrams.Get().(*[]byte)
	*joined = append(append((*joined)[:0], l.header.bytes...), datagram...)
	l.server.Send(*joined)
	if spareDatagrams.Put(joined); l.header.once {
		l.header = nil
	}
}

// fromClient is the link as the session's receiver.
type fromClient flowLink

func (c *fromClient) OnDatagram(_ *layer4.Session, datagram []byte) {
	l := (*flowLink)(c)
	if l.send(datagram); l.dial != nil {
		l.dial.keep(datagram)
	}
	if l.outage.awaitsSend() {
		l.outage.sent(clock.Now())
	}
	if l.checked && l.outage.unanswered(clock.Now()) {
		if why := l.lease.Standing(netip.Addr{}).Down; why != nil {
			l.client.CloseWith(layer4.CauseUpstreamUnavailable, why)
		}
	}
}

// OnDatagram implements eventloop.DatagramReceiver.
func (l *flowLink) OnDatagram(server *eventloop.Flow, datagram []byte) {
	if l.dial != nil {
		l.dial.answered(server.RemoteAddr().Addr())
		l.dial = nil
	}
	l.outage = outage{}
	l.client.Send(datagram)
}

// OnUnreachable implements eventloop.UnreachableReceiver.
func (l *flowLink) OnUnreachable(server *eventloop.Flow, err error) {
	if l.dial != nil {
		l.dial.refused(server, err)
		return
	}
	if l.client.Drop(eventloop.DropUndelivered, 1); l.outage.refused(clock.Now()) {
		l.client.CloseWith(layer4.CauseUpstreamUnavailable, fmt.Errorf("upstream %s: %w", server.RemoteAddr(), err))
	}
}
