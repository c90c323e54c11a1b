package eventloop

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

// Host returns the flow's calls for the program that hosts handlers. A handler needs none of them.
func (f *Flow) Host() udphost.Flow[*Flow] { return (*flowHost)(f) }

type flowHost Flow

func (h *flowHost) Enter(group any, idleTimeout time.Duration, capped bool) bool {
	if capped && !h.home.loop.withinFlowCap() {
		return false
	}
	(*Flow)(h).moveTo(tableKey{group: group, idleTimeout: idleTimeout})
	return true
}

func (h *flowHost) Receiver() any      { return h.receiver }
func (h *flowHost) Established() bool  { return h.life.established }
func (h *flowHost) Owed() int          { return int(h.replies.owed) }
func (h *flowHost) Owe(replies int)    { h.replies.add(replies) }
func (h *flowHost) Now() time.Duration { return h.home.loop.clock }
func (h *flowHost) Unasked() bool      { return h.home.loop.datagrams.delivery.unasked }
func (h *flowHost) AvoidFragments()    { h.unfragmented = true }

func (h *flowHost) Holding() bool                             { return (*Flow)(h).holding() }
func (h *flowHost) OnHeld(f func(datagram []byte, kept bool)) { (*Flow)(h).extra().onHeld = f }

func (h *flowHost) OnEstablished(f func()) {
	rare := (*Flow)(h).extra()
	rare.onEstablished = append(rare.onEstablished, f)
}

func (h *flowHost) Held(yield func(datagram []byte) bool) {
	if h.rare != nil {
		h.rare.held.all(yield)
	}
}

func (h *flowHost) TakeHeld(f func(datagram []byte)) {
	for h.Holding() {
		h.rare.held.popWith(f)
	}
}

func (h *flowHost) Deliver(datagram []byte) {
	delivery := &h.home.loop.datagrams.delivery
	outer := delivery.flow
	(*Flow)(h).deliver(datagram)
	delivery.flow = outer
}

func (h *flowHost) Control() []byte {
	if h.rare == nil {
		return nil
	}
	return h.rare.control
}

func (h *flowHost) Filters() int {
	if h.rare == nil {
		return 0
	}
	return len(h.rare.filters)
}

func (h *flowHost) State() udphost.FlowState {
	f := (*Flow)(h)
	f.flushOwn() // so that bytesOut is final
	state := udphost.FlowState{
		Remote: f.path.ZonedRemote(), Local: f.LocalAddr(), BytesIn: f.bytesIn, BytesOut: f.bytesOut,
		Owed: f.replies.owed, RepliesEach: f.replies.each, EndsWhenAnswered: f.replies.ending, Unasked: f.replies.unasked,
		Unfragmented: f.unfragmented, PortShare: uint8(f.reader.portShare),
	}
	if !f.dialled {
		state.Age, state.Established, state.ReadClosed = h.home.loop.clock-f.life.began, f.life.established, !f.life.listed
	}
	return state
}

func (f *Flow) restore(state udphost.FlowState) {
	f.bytesIn, f.bytesOut = state.BytesIn, state.BytesOut
	f.replies = replyCount{owed: state.Owed, each: state.RepliesEach, ending: state.EndsWhenAnswered, unasked: state.Unasked}
	f.unfragmented = state.Unfragmented
}

func (h *flowHost) Release() (fd int) {
	f := (*Flow)(h)
	f.flushOwn()
	fd, f.reader.fd = int(f.reader.fd), -1
	f.home.loop.unwatch(fd, f.reader.slot)
	flowBudget.release(f.reader.portShare)
	f.CloseWith(CauseHandedBack, nil)
	return fd
}

func (h *flowHost) Adopt(fd int, state udphost.FlowState) (*Flow, error) {
	owner := (*Flow)(h)
	reader := datagramReader{portShare: portShare(state.PortShare), bound: true, kernelDrops: sys.ReceiveDrops(fd)}
	if err := flowBudget.take(reader.portShare); err != nil {
		sys.Close(fd)
		return nil, err
	}
	if err := reader.watch(owner.Loop(), fd, ignoredEvents{}); err != nil {
		flowBudget.release(reader.portShare)
		sys.Close(fd)
		return nil, err
	}
	f := owner.home.dialledFlow(sys.NewPath(state.Remote, state.Local), reader)
	owner.scope.add(&f.link, f)
	owner.noteDialling()
	f.restore(state)
	return f, nil
}
