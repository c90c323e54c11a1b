package eventloop

import (
	"cmp"
	"io"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// Pair returns the two ends of a connection in memory. They behave like those of a
// TCP connection, but have no addresses and take no descriptors. The client belongs
// to owner, as if it had been dialled. The server is like an accepted stream, and
// lasts until it is closed.
func Pair(owner Owner) (client, server *Stream) {
	l := owner.Loop()
	client = &Stream{loop: l, fd: noSocket, watchedFor: allEvents, origin: dialled}
	server = &Stream{loop: l, fd: noSocket, watchedFor: allEvents, origin: accepted}
	near, far := &memory{stream: client}, &memory{stream: server}
	client.transport, near.peer = near, far
	server.transport, far.peer = far, near
	if !l.root.add(&server.link, server) || !owner.owned().add(&client.link, client) {
		client.Reset(CauseUpstreamCut, ErrCanceled)
	}
	return client, server
}

const noSocket = -1

// memory is the transport of one end of a Pair.
type memory struct {
	stream *Stream
	peer   *memory
	queue  buffer.Buffer // input, up to readSize, so that a step moves as much as it does on a socket
	end    error         // how the input ends, behind the queue
}

func (m *memory) canReceive() bool { return m.queue.Len() > 0 || m.end != nil }

func (m *memory) receive(into []byte) (int, error) {
	s, n := m.stream, m.queue.Take(into)
	s.readable = m.queue.Len() > 0
	if n == 0 {
		return 0, m.end
	}
	s.noteReceived(n)
	if sender := m.peer.stream; sender.full {
		sender.full = false
		sender.flushLater()
	}
	return n, nil
}

func (m *memory) send(p []byte) int {
	n, receiver := min(len(p), readSize-m.peer.queue.Len()), m.peer.stream
	switch {
	case receiver.state == closed:
		m.stream.noteSent(0, syscall.EPIPE)
		return 0
	case n == 0:
		m.stream.noteSent(0, syscall.EAGAIN)
	default:
		m.stream.noteSent(n, nil)
		m.peer.queue.Append(p[:n])
		receiver.readable = true
		receiver.wake()
	}
	return n
}

func (*memory) flush(bool)          {}
func (*memory) held() int           { return 0 }
func (*memory) window() int         { return readSize }
func (*memory) unacknowledged() int { return 0 }

func (m *memory) sendFIN() {
	m.peer.end, m.peer.stream.fin = cmp.Or(m.peer.end, io.EOF), finQueued
	m.peer.stream.wake()
}

func (m *memory) close() {
	other := m.peer.stream
	if other.state != closed && (m.stream.state.resets() || m.queue.Len() > 0) {
		m.peer.end = cmp.Or[error](m.peer.end, syscall.ECONNRESET)
		other.breakWith(syscall.ECONNRESET)
	} else if other.takesOutput() {
		other.extra().peerGone = true
	}
	m.sendFIN()
	m.queue.Release()
}
