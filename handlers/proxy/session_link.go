package proxy

import (
	"fmt"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

// A flowLink is a session's flow to an upstream, and that flow's receiver. It only notes what happens: its group judges it.
type flowLink struct {
	client *layer4.Session
	server *eventloop.Flow // nil once the link has ended
	lease  pool.Lease
	dial   *sessionDial // until the upstream has answered, or had its time
	header *flowHeader  // while datagrams need one

	heardAt   time.Duration // the last reply, or else the link's start
	askedAt   time.Duration // the first datagram since then, or zero
	ignoredAt time.Duration // the first since the upstream last answered any session or was blamed, or zero
	refusals  *refusals     // since the last reply; nil until the first

	group *linkGroup
	place int32 // in the group
	alone bool  // it is the session's only way to an upstream, as it is without requests
}

// A flowHeader is a PROXY header.
type flowHeader struct {
	Bytes []byte
	Once  bool
}

func newFlowHeader(bytes []byte, once bool) *flowHeader {
	if bytes == nil {
		return nil
	}
	return &flowHeader{bytes, once}
}

func (l *flowLink) use(server *eventloop.Flow, header *flowHeader) {
	l.server, l.header = server, header
	l.restartSilence()
	server.SetReceiver(l)
	server.OnClose(l.closed)
}

func (l *flowLink) restartSilence() {
	l.heardAt = l.server.Host().Now()
	l.askedAt, l.ignoredAt, l.refusals = 0, 0, nil
}

func (l *flowLink) noteSent() {
	now := l.server.Host().Now()
	if l.askedAt == 0 {
		l.askedAt = now
	}
	if l.group.Patience > 0 && l.ignoredAt < l.group.seat.SilentSince() {
		l.ignoredAt = now
	}
	if l.refusals != nil {
		l.refusals.sent(now)
	}
}

var spareDatagrams = sync.Pool{New: func() any { return new([]byte) }}

// forward sends the upstream a new datagram of the client's.
func (l *flowLink) forward(datagram []byte) {
	if l.dial != nil {
		l.dial.keep(datagram)
	}
	l.send(datagram)
}

func (l *flowLink) send(datagram []byte) {
	if l.server.Closed() { // by its pool, a moment ago
		l.client.Drop(drop.Undelivered, 1)
		return
	}
	l.noteSent()
	if l.header == nil {
		l.server.Send(datagram)
		return
	}
	joined := spareDatagrams.Get().(*[]byte)
	*joined = append(append((*joined)[:0], l.header.Bytes...), datagram...)
	l.server.Send(*joined)
	spareDatagrams.Put(joined)
	if l.header.Once {
		l.header = nil
	}
}

// fromClient is the link as the session's receiver.
type fromClient flowLink

func (c *fromClient) OnDatagram(_ *layer4.Session, datagram []byte) { (*flowLink)(c).forward(datagram) }

// OnDatagram implements eventloop.DatagramReceiver.
func (l *flowLink) OnDatagram(server *eventloop.Flow, datagram []byte) {
	if l.dial != nil {
		l.dial.answered(server.RemoteAddr().Addr())
	}
	l.restartSilence()
	l.lease.NoteReply(l.heardAt)
	if !l.alone && server.Host().Unasked() { // it must not pass for another upstream's reply
		l.client.Host().Owe(1)
	}
	l.client.Send(datagram)
}

// OnUnreachable implements eventloop.UnreachableReceiver.
func (l *flowLink) OnUnreachable(server *eventloop.Flow, err error) {
	if l.dial != nil {
		l.dial.refused(server, err)
		return
	}
	l.client.Drop(drop.Undelivered, 1)
	if server.BytesIn() == 0 {
		l.blame(refusalOf(server, err))
	} else {
		if l.refusals == nil {
			l.refusals = new(refusals)
		}
		if !l.refusals.goOn(server.Host().Now()) {
			return
		}
	}
	l.end(layer4.CauseUpstreamUnavailable, fmt.Errorf("upstream %s: %w", server.RemoteAddr(), err))
}

func (l *flowLink) blame(why error) {
	if l.group.OwnPort {
		l.lease.Seat().Fail(why)
	}
}

// closed is also called for a flow that was refused, by when the link has another or none.
func (l *flowLink) closed(eventloop.Cause, error) {
	if l.server == nil || !l.server.Closed() {
		return
	}
	switch ended, _ := l.client.Cause(); {
	case ended == eventloop.CauseIdleTimeout, ended == layer4.CauseEvicted:
		if l.isIgnored() {
			l.blameSilence()
		}
	case ended == eventloop.CauseDone && l.dial != nil: // it expected no reply, and got no refusal
		l.dial.search.Served()
	}
	l.end(l.server.Cause())
}

// end closes the link, and its session unless that has others.
func (l *flowLink) end(cause eventloop.Cause, err error) {
	l.server.CloseWith(cause, err)
	l.release(cause)
	if l.alone {
		l.client.CloseWith(cause, err)
	} else {
		spreaderOf(l.client).linkEnded(l, cause, err)
	}
}

func (l *flowLink) release(cause eventloop.Cause) {
	l.leaveGroup()
	if cause == eventloop.CauseHandedBack {
		l.lease.Forget()
	} else {
		l.lease.Release(cause, l.server.BytesIn(), l.server.BytesOut())
	}
	l.server = nil
}

const (
	// deadAfter is how long an upstream that has answered a session must refuse it, or be silent while
	// its checks fail, before the session ends. The client's next datagram then finds another upstream.
	deadAfter = 2 * time.Second

	// backAfter is how long datagrams must go unrefused for an earlier refusal to be forgotten. It
	// is long because a host sends about one ICMP error a second, for all of our sessions together.
	backAfter = 30 * time.Second
)

// refusals are those since an upstream's last reply. Each time is zero until it starts.
type refusals struct {
	since     time.Duration
	sentSince time.Duration // of the first datagram after the latest refusal
}

func (r *refusals) sent(at time.Duration) {
	if r.sentSince == 0 {
		r.sentSince = at
	}
}

// goOn notes a refusal, and reports whether the upstream has kept refusing for too long.
func (r *refusals) goOn(at time.Duration) bool {
	if r.since == 0 || r.sentSince != 0 && at-r.sentSince >= backAfter {
		r.since = at
	}
	r.sentSince = 0
	return at-r.since >= deadAfter
}
