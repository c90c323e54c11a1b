package eventloop

import (
	"math"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A Flow is the datagrams between one UDP peer and one of our addresses. It is
// accepted by a [DatagramSocket], or dialled and then has a socket of its own.
// Input goes to its [DatagramReceiver]. While it has none, up to 64 KiB are held.
//
// A Flow is an [Owner]. An idle one holds no buffer or goroutine.
type Flow struct {
	link  link
	scope scope // ended when the flow is closed
	home  *DatagramSocket
	life  *flowLife

	receiver DatagramReceiver
	onClose  func(Cause, error)
	rare     *rareFlowFields

	path              sys.Path
	bytesIn, bytesOut int64
	lastActive        time.Duration

	reader  datagramReader // if dialled
	replies replyCount

	lastMessage  uint16 // in the outbox
	joinBelow    uint16 // the size from which the path refuses joined datagrams
	cause        Cause
	dialled      bool
	unfragmented bool
	traffic      uint8
}

// rareFlowFields are those that a relayed flow does without. Idle flows are many.
type rareFlowFields struct {
	held          datagramQueue
	receive       *Future[[]byte] // until its result is taken
	onHeld        func(datagram []byte, kept bool)
	filters       []func(datagram []byte, outgoing bool) bool
	claim         func([]byte) Claim
	client        uint64 // of a forwarder
	header        []byte // that names that client on each datagram
	control       []byte // of the first datagram, on a socket with a bypass
	onEstablished []func()
	alsoOnClose   []func(Cause, error)
	err           error // the detail of the close's cause
}

func (s *DatagramSocket) makeFlow(path sys.Path) Flow {
	return Flow{home: s, path: path, lastActive: s.loop.clock, joinBelow: math.MaxUint16, replies: replyCount{each: 1}}
}

func (f *Flow) extra() *rareFlowFields {
	if f.rare == nil {
		f.rare = new(rareFlowFields)
	}
	return f.rare
}

// shrink lets go of the rare fields once the flow's start no longer needs them.
func (f *Flow) shrink() {
	r := f.rare
	forInput := !r.held.empty() || r.receive != nil || r.onHeld != nil || r.filters != nil || r.claim != nil || r.client != 0
	if !forInput && r.onEstablished == nil && r.alsoOnClose == nil && r.err == nil {
		f.rare = nil
	}
}

// Loop returns the loop that the flow is on.
func (f *Flow) Loop() *Loop    { return f.home.loop }
func (f *Flow) owned() *scope  { return &f.scope }
func (f *Flow) fail(err error) { f.CloseWith(CausePanic, err) }
func (f *Flow) flow() *Flow    { return f }

// RemoteAddr returns the peer's address. An IPv4 peer of a dual-stack socket is IPv4.
func (f *Flow) RemoteAddr() netip.AddrPort { return f.path.Remote() }

// LocalAddr returns the address that the peer sends to, and that the flow sends from, also on a wildcard socket.
func (f *Flow) LocalAddr() netip.AddrPort { return f.path.Local() }

// BytesIn returns the size of the datagrams that have been received.
func (f *Flow) BytesIn() int64 { return f.bytesIn }

// BytesOut returns the size of the datagrams that have been sent.
func (f *Flow) BytesOut() int64 { return f.bytesOut }

// IdleFor returns how long ago a datagram last moved, either way.
func (f *Flow) IdleFor() time.Duration { return f.home.loop.clock - f.lastActive }

// Send copies a datagram, which may be empty, and sends it at the end of the turn. One
// that cannot be sent then is dropped and counted. On a closed flow, Send does nothing.
func (f *Flow) Send(datagram []byte) {
	f.home.loop.checkCaller()
	if f.Closed() {
		return
	}
	switch {
	case f.rare != nil && !f.passes(0, datagram, true):
	case len(datagram) > maxDatagram:
		f.Drop(drop.TooLarge, 1)
	default:
		f.bytesOut += int64(len(datagram))
		f.home.loop.datagrams.out.add(f, datagram)
	}
	if f.dialled {
		f.replies.request()
		f.noteTraffic(len(datagram))
	} else if f.replies.reply() {
		f.endIfAnswered()
	}
	f.noteActivity()
}

// AddFilter has filter see each datagram on its way to the receiver or, if it is outgoing, to the peer.
// If it returns false the datagram is dropped, which the filter counts with Drop. Filters run in the order of adding.
func (f *Flow) AddFilter(filter func(datagram []byte, outgoing bool) bool) {
	f.extra().filters = append(f.extra().filters, filter)
}

// passes shows a datagram to the filters from the given one on.
func (f *Flow) passes(from int, datagram []byte, outgoing bool) bool {
	for _, filter := range f.rare.filters[from:] {
		if !filter(datagram, outgoing) {
			return false
		}
	}
	return !f.Closed()
}

// flushOwn sends now what the flow has in the outbox.
func (f *Flow) flushOwn() {
	if out := f.home.loop.datagrams.out; out.last(f) != nil {
		out.flush()
	}
}

// socket says where and how the flow sends.
func (f *Flow) socket() (fd int, _ sys.Addressing) {
	if f.dialled {
		return int(f.reader.fd), sys.Connected
	}
	return int(f.home.sender), f.home.addressing
}

// Close ends the flow, and cancels what it owns. What was sent before still goes out. The
// peer is told nothing: if the flow was accepted, the peer's next datagram opens a new one.
func (f *Flow) Close() { f.CloseWith(CauseDone, nil) }

// CloseWith is Close with a cause, and optionally an error that gives the detail.
func (f *Flow) CloseWith(cause Cause, err error) {
	f.home.loop.checkCaller()
	if f.Closed() {
		return
	}
	f.cause = cause
	if err != nil {
		f.extra().err = err
	}
	f.link.remove()
	f.scope.end(cause == CauseDone || cause == CauseIdleTimeout)
	f.endInput()
	if f.dialled {
		f.closeSocket()
	} else {
		f.home.remove(f)
	}
	f.leaveTable()
	if f.onClose != nil {
		f.home.loop.ready.Push((*closedFlow)(f))
	}
	if f.rare != nil {
		for _, callback := range f.rare.alsoOnClose {
			f.OnClose(callback)
		}
	}
}

func (f *Flow) ownerEnded(well bool) {
	switch {
	case !f.dialled:
		f.CloseWith(CauseShutdown, nil)
	case well:
		f.Close()
	default:
		f.CloseWith(CauseUpstreamCut, nil)
	}
}

// Closed reports whether the flow has been closed.
func (f *Flow) Closed() bool { return f.scope.ended }

// Cause returns why the flow was closed, and the detail if there is any.
func (f *Flow) Cause() (Cause, error) {
	if f.rare == nil {
		return f.cause, nil
	}
	return f.cause, f.rare.err
}

// OnClose has the loop call callback once the flow has been closed. Several are called in order.
func (f *Flow) OnClose(callback func(Cause, error)) {
	switch {
	case f.Closed():
		f.home.loop.ready.Push(plainTask(func() { callback(f.Cause()) }))
	case f.onClose == nil:
		f.onClose = callback
	default:
		f.extra().alsoOnClose = append(f.extra().alsoOnClose, callback)
	}
}

type closedFlow Flow

func (c *closedFlow) blame() (Owner, any) { return nil, c.onClose }
func (c *closedFlow) run()                { c.onClose((*Flow)(c).Cause()) }
