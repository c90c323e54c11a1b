package eventloop

import (
	"bytes"
	"errors"
	"net"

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
	if f.receiver = receiver; receiver != nil && f.holding() {
		CallSoon(f, f.replay)
	}
}

// Receiver returns what SetReceiver was given.
func (f *Flow) Receiver() DatagramReceiver { return f.receiver }

// Receive returns a Future for a copy of the next datagram, on a flow that has no receiver. It fails with
// [net.ErrClosed] if the flow is closed, and with the network's error if a dialled peer is unreachable.
func (f *Flow) Receive(owner Owner) *Future[[]byte] { return f.ReceiveIf(owner, nil) }

// ReceiveIf is Receive for the next datagram that accept, unless it is nil, returns true for. Those before it are
// discarded. Accept may be called before ReceiveIf returns, and sees a datagram again that a cancellation put back.
func (f *Flow) ReceiveIf(owner Owner, accept func(datagram []byte) bool) *Future[[]byte] {
	next, rare := NewFuture[[]byte](owner), f.extra()
	next.endOf = &f.scope
	switch earlier := rare.receive; {
	case next.Done():
	case f.Closed():
		next.SetError(net.ErrClosed)
	case f.receiver != nil, earlier != nil && (!earlier.Done() || earlier.err == nil):
		next.SetError(errConcurrentReceive)
	default:
		rare.receive, rare.accept = next, accept
		f.offerHeld()
	}
	return next
}

// WasPutBack is for a receiver, or the accept of ReceiveIf. It reports whether the
// datagram that it has just been given was the result of a Receive that was cancelled.
func (f *Flow) WasPutBack() bool { return f.rare != nil && f.rare.putBack }

// Held returns the datagrams that wait for a receiver. The queue is valid until the current callback returns.
func (f *Flow) Held() *DatagramQueue { return &f.extra().held }

// OnHeld has the loop show callback each datagram that comes while the flow
// has no receiver, and say whether there was room to keep it. Nil ends that.
func (f *Flow) OnHeld(callback func(datagram []byte, kept bool)) { f.extra().onHeld = callback }

func (f *Flow) holding() bool { return f.rare != nil && !f.rare.held.Empty() }

func (f *Flow) deliver(datagram []byte) {
	l := f.home.loop
	f.bytesIn += int64(len(datagram))
	f.lastActive = l.clock
	l.datagrams.delivery.flow = f
	if rare := f.rare; rare != nil {
		f.replay()
		rare.putBack = false
	}
	switch {
	case f.receiver != nil:
		f.lend(datagram)
	case f.cause == CauseOverLimit:
		f.Drop(DropOverLimit, 1)
	case f.Closed():
		f.Drop(DropUndelivered, 1)
	default:
		f.hold(datagram)
	}
}

func (f *Flow) lend(datagram []byte) {
	f.receiver.OnDatagram(f, datagram)
	race.Poison(datagram)
}

func (f *Flow) hold(datagram []byte) {
	kept := f.extra().held.Push(datagram)
	if !kept {
		f.Drop(DropQueueFull, 1)
	}
	f.offerHeld()
	if f.rare.onHeld != nil {
		f.rare.onHeld(datagram, kept)
	}
}

// replay gives the receiver what was held.
func (f *Flow) replay() {
	for f.holding() && f.receiver != nil {
		f.rare.receive, f.rare.putBack = nil, f.rare.held.firstLent
		f.rare.held.PopWith(f.lend)
		f.shrink()
	}
}

// offerHeld completes a waiting Receive. The datagram stays in the queue until the result is taken.
func (f *Flow) offerHeld() {
	for next := f.rare.receive; next != nil && !next.Done() && f.holding(); {
		datagram := bytes.Clone(f.rare.held.First())
		f.rare.putBack = f.rare.held.firstLent
		switch accepted := f.rare.accept == nil || f.rare.accept(datagram); {
		case next.Done(): // accept has closed the flow
		case accepted:
			f.rare.held.firstLent = true
			next.lend(datagram, lentDatagram{f, next})
		default:
			f.rare.held.Pop()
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
		rare.held.Pop()
	}
}

func (f *Flow) endInput() {
	if f.receiver = nil; f.rare == nil {
		return
	}
	undelivered := f.rare.held.Clear()
	if next := f.rare.receive; next != nil && next.Done() && next.err == nil {
		undelivered-- // it has its copy
	} else if next != nil {
		next.SetError(net.ErrClosed)
	}
	f.rare.receive = nil
	f.Drop(DropUndelivered, undelivered)
}

// unreachable tells of a dialled flow's error.
func (f *Flow) unreachable(err error) {
	if receiver, ok := f.receiver.(UnreachableReceiver); ok {
		receiver.OnUnreachable(f, err)
	} else if f.rare != nil && f.rare.receive != nil {
		f.rare.receive.SetError(err)
	}
}
