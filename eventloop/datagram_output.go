package eventloop

import (
	"errors"
	"slices"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	// maxDatagram is what UDP's length field allows. IPv4 takes 20 bytes less, which the kernel checks.
	maxDatagram = 1<<16 - 1 - 8

	// smallestQUICPath is the size of datagram that QUIC requires of every path.
	smallestQUICPath = 1200

	// outboxSize bounds the time of one flush, and stays within the processor's cache.
	outboxSize = 256 << 10

	// staleErrorRetries is for a connected socket, where a send fails to report an earlier datagram's ICMP error.
	staleErrorRetries = 3
)

// An outbox holds the datagrams of one turn. It joins a flow's consecutive datagrams
// of one size into one message, and sends each socket's messages with one system call.
type outbox struct {
	data     []byte
	pieces   []piece
	messages []outgoing
	order    []uint64 // each message's descriptor and index

	canSegment    bool
	batch, singly sys.SendBatch
}

// A piece is whole datagrams that are next to each other in the outbox's data.
type piece struct{ start, end, next int32 }

// An outgoing message is datagrams of the size segment, of which the last may be shorter.
type outgoing struct {
	flow                 *Flow
	segment, count, size int32
	first, last          int32 // pieces
}

func newOutbox(canSegment bool) *outbox {
	return &outbox{data: make([]byte, 0, outboxSize), canSegment: canSegment}
}

func (o *outbox) pending() bool { return o != nil && len(o.messages) > 0 }

// last returns f's newest message, if it has any.
func (o *outbox) last(f *Flow) *outgoing {
	if int(f.lastMessage) < len(o.messages) && o.messages[f.lastMessage].flow == f {
		return &o.messages[f.lastMessage]
	}
	return nil
}

func (o *outbox) add(f *Flow, datagram []byte) {
	if len(o.pieces) == sys.SendBatchSize || len(datagram) > cap(o.data)-len(o.data) {
		o.flush()
	}
	start, size := int32(len(o.data)), int32(len(datagram))
	o.data = append(o.data, datagram...)
	next := int32(len(o.pieces))

	m := o.last(f)
	if m == nil || !o.canSegment || !m.takes(size) {
		f.lastMessage = uint16(len(o.messages))
		o.messages = append(o.messages, outgoing{flow: f, segment: size, count: 1, size: size, first: next, last: next})
		o.pieces = append(o.pieces, piece{start: start, end: start + size})
		return
	}
	m.count++
	m.size += size
	if tail := &o.pieces[m.last]; tail.end == start {
		tail.end += size
	} else {
		tail.next, m.last = next, next
		o.pieces = append(o.pieces, piece{start: start, end: start + size})
	}
}

// takes reports whether the kernel would cut a datagram of this size out of the message again.
func (m *outgoing) takes(size int32) bool {
	return size > 0 && size <= m.segment && m.size == m.count*m.segment &&
		m.count < sys.MaxSegments && m.size+size <= sys.MaxJoinedBytes && m.segment < int32(m.flow.joinBelow)
}

// eachPiece yields a message's data.
func (o *outbox) eachPiece(m *outgoing, yield func([]byte)) {
	for i := m.first; ; i = o.pieces[i].next {
		yield(o.data[o.pieces[i].start:o.pieces[i].end])
		if i == m.last {
			return
		}
	}
}

// flush sends everything. It runs none of the users' code.
func (o *outbox) flush() {
	for i := range o.messages {
		fd, _ := o.messages[i].flow.socket()
		o.order = append(o.order, uint64(fd)<<32|uint64(i))
	}
	slices.Sort(o.order)
	for rest := o.order; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n]>>32 == rest[0]>>32 {
			n++
		}
		o.sendOnOneSocket(rest[:n])
		rest = rest[n:]
	}
	clear(o.messages)
	o.data, o.pieces, o.messages, o.order = o.data[:0], o.pieces[:0], o.messages[:0], o.order[:0]
}

func (o *outbox) sendOnOneSocket(order []uint64) {
	message := func(i int) *outgoing { return &o.messages[uint32(order[i])] }
	_, addressing := message(0).flow.socket()
	o.batch.Reset()
	for i := range order {
		m := message(i)
		segment := int(m.segment)
		if m.count == 1 {
			segment = o.fragmentGuard(m.flow, segment)
		}
		o.batch.Add(&m.flow.path, addressing, segment)
		o.eachPiece(m, o.batch.Append)
	}
	transmit(&o.batch, len(order), message(0).flow, func(i int, err error) {
		switch m := message(i); {
		case (m.count > 1 || o.fragmentGuard(m.flow, int(m.segment)) > 0) && errors.Is(err, syscall.EIO): // the route or the interface cannot segment
			m.flow.joinBelow = 0
			o.sendSingly(m)
		case m.count > 1 && (errors.Is(err, syscall.EMSGSIZE) || errors.Is(err, syscall.EINVAL)): // a segment is over the path's MTU
			m.flow.joinBelow = min(m.flow.joinBelow, uint16(m.segment))
			o.sendSingly(m)
		default:
			m.flow.notSent(err, int(m.count), int(m.size))
		}
	})
}

// fragmentGuard returns the segment size to send one datagram with, or 0. The kernel refuses
// to fragment a message that has one, which unlike IP_MTU_DISCOVER leaves the socket's other flows alone.
func (o *outbox) fragmentGuard(f *Flow, size int) int {
	if f.unfragmented && size > smallestQUICPath && o.canSegment && f.joinBelow > 0 {
		return size
	}
	return 0
}

func (o *outbox) sendSingly(m *outgoing) {
	f, segment := m.flow, int(m.segment)
	_, addressing := f.socket()
	o.singly.Reset()
	o.eachPiece(m, func(data []byte) {
		for datagram := range slices.Chunk(data, segment) {
			o.singly.Add(&f.path, addressing, o.fragmentGuard(f, len(datagram)))
			o.singly.Append(datagram)
		}
	})
	transmit(&o.singly, int(m.count), f, func(i int, err error) {
		f.notSent(err, 1, min(segment, int(m.size)-i*segment))
	})
}

// transmit sends count messages on f's socket, in order, and calls failed for each that cannot go.
func transmit(batch *sys.SendBatch, count int, f *Flow, failed func(i int, err error)) {
	fd, _ := f.socket()
	for next, retries := 0, 0; next < count; {
		sent, err := batch.Send(fd, next)
		switch {
		case err == nil:
			next, retries = next+sent, 0
		case wouldBlock(err):
			for ; next < count; next++ {
				failed(next, err)
			}
		case f.dialled && retries < staleErrorRetries:
			retries++
			if retries == 1 {
				f.noteError(err)
			}
		default:
			failed(next, err)
			next, retries = next+1, 0
		}
	}
}

// notSent counts datagrams that the kernel refused.
func (f *Flow) notSent(err error, count, size int) {
	f.bytesOut -= int64(size)
	switch {
	case wouldBlock(err), errors.Is(err, syscall.ENOBUFS):
		f.Drop(drop.SendBuffer, count)
	case errors.Is(err, syscall.EMSGSIZE):
		f.Drop(drop.TooLarge, count)
	default:
		f.Drop(drop.SendError, count)
	}
}
