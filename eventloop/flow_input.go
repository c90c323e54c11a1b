package eventloop

import (
	"bytes"
	"errors"
	"net"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/race"
)

// A DatagramReceiver takes a flow's input.
type DatagramReceiver interface {
	// OnDatagram is given one whole datagram, which may be empty. The slice is valid until it returns.
	OnDatagram(f *Flow, datagram []byte)
}

// An UnreachableReceiver is a DatagramReceiver that also hears when a dialled flow's datagrams do not arrive.
type UnreachableReceiver interface {
	DatagramReceiver

	// OnUnreachable is given an error such as ECONNREFUSED. It is about
	// some earlier datagram, and the peer may be back already, so the flow stays open.
	OnUnreachable(f *Flow, err error)
}

var errConcurrentReceive = errors.New("the flow has a receiver, or an earlier Receive whose result has not been taken")

// SetReceiver chooses who gets the flow's datagrams, starting with those that are held. With nil, they are held again.
func (f *Flow) SetReceiver(receiver DatagramReceiver) {
	f.home.loop.checkCaller()
	if f.Closed() {
		return
	}
	f.receiver = receiver
	if receiver != nil && f.holding() {
		CallSoon(f, f.replay)
	}
}

// Receive returns a Future for a copy of the next datagram, on a flow that has no receiver. It fails with
// [net.ErrClosed] if the flow is closed, and with the network's error if a dialled peer is unreachable.
func (f *Flow) Receive(owner Owner) *Future[[]byte] {
	next, rare := NewFuture[[]byte](owner), f.extra()
	next.endOf = &f.scope
	switch earlier := rare.receive; {
	case next.Done():
	case f.Closed():
		next.SetError(net.ErrClosed)
	case f.receiver != nil, earlier != nil && (!earlier.Done() || earlier.err == nil):
		next.SetError(errConcurrentReceive)
	default:
		rare.receive = next
		f.offerHeld()
	}
	return next
}

func (f *Flow) holding() bool { return f.rare != nil && !f.rare.held.empty() }

func (f *Flow) deliver(datagram []byte) {
	f.bytesIn += int64(len(datagram))
	f.home.loop.datagrams.delivery.flow = f
	if !f.dialled {
		f.noteArrival()
	}
	f.lastActive = f.home.loop.clock
	f.replay()
	switch {
	case f.receiver != nil:
		f.lend(0, datagram)
	case f.cause == CauseOverLimit:
		f.Drop(drop.OverLimit, 1)
	case f.Closed():
		f.Drop(drop.Undelivered, 1)
	default:
		f.hold(datagram)
	}
	f.noteActivity()
}

// admit reports whether a datagram passes the filters, and counts it as a request if so.
// One that has been shown before, as [datagramQueue.firstShown] says, meets only the filters that were added since.
func (f *Flow) admit(shown int, datagram []byte) bool {
	passed := f.rare == nil || f.passes(max(shown-1, 0), datagram, false)
	switch {
	case f.dialled:
	case passed && shown == 0:
		f.replies.request()
	case !passed && !f.life.listed: // no other can come
		CallSoon(f, f.endIfAnswered)
	}
	return passed
}

func (f *Flow) lend(shown int, datagram []byte) {
	if receiver := f.receiver; f.admit(shown, datagram) {
		receiver.OnDatagram(f, datagram)
	}
	race.Poison(datagram)
}

func (f *Flow) hold(datagram []byte) {
	kept := f.extra().held.push(datagram)
	if !kept {
		f.Drop(drop.QueueFull, 1)
	}
	f.offerHeld()
	if f.rare.onHeld != nil {
		f.rare.onHeld(datagram, kept)
	}
}

// replay gives the receiver what was held.
func (f *Flow) replay() {
	for f.holding() && f.receiver != nil {
		shown := f.rare.held.firstShown
		f.rare.receive = nil
		f.rare.held.popWith(func(datagram []byte) { f.lend(shown, datagram) })
		f.shrink()
		f.noteActivity()
	}
}

// offerHeld completes a waiting Receive. The datagram stays in the queue until the result is taken.
func (f *Flow) offerHeld() {
	held := &f.rare.held
	for next := f.rare.receive; next != nil && !next.Done() && f.holding(); {
		datagram := bytes.Clone(held.first())
		passed := f.admit(held.firstShown, datagram)
		switch {
		case next.Done(): // a filter has closed the flow
		case passed:
			held.firstShown = len(f.rare.filters) + 1
			next.lend(datagram, lentDatagram{f, next})
		default:
			held.pop()
		}
	}
}

type lentDatagram struct {
	flow *Flow
	to   *Future[[]byte]
}

func (lentDatagram) giveBack() {}

func (l lentDatagram) seen() {
	if rare := l.flow.rare; rare != nil && rare.receive == l.to {
		rare.receive = nil
		rare.held.pop()
	}
}

func (f *Flow) endInput() {
	f.receiver = nil
	if f.rare == nil {
		return
	}
	undelivered := f.rare.held.clear()
	if next := f.rare.receive; next != nil && next.Done() && next.err == nil {
		undelivered-- // it has its copy
	} else if next != nil {
		next.SetError(net.ErrClosed)
	}
	f.rare.receive = nil
	f.Drop(drop.Undelivered, undelivered)
}

// unreachable tells of a dialled flow's error.
func (f *Flow) unreachable(err error) {
	if receiver, ok := f.receiver.(UnreachableReceiver); ok {
		receiver.OnUnreachable(f, err)
	} else if f.rare != nil && f.rare.receive != nil {
		f.rare.receive.SetError(err)
	}
}
