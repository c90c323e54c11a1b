package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"

// A transport carries a stream's bytes. A socket or memory is at the bottom, and
// TLS and filters are layers: each wraps the transport that was there before it.
// No method blocks, and only receive may run users' code.
type transport interface {
	// canReceive reports whether receive has something to tell. The end of input is told as often as asked.
	canReceive() bool
	// receive returns io.EOF at an orderly end, and neither bytes nor an error if it has to wait.
	receive(into []byte) (int, error)

	// send returns how much of p it has taken. A layer takes all of it; the bottom sets Stream.full when it takes less.
	send(p []byte) int
	// flush passes on the output that layers hold. If last is set, no more will be sent.
	flush(last bool)
	// held is how much output layers hold, and window is the most that is worth holding.
	held() int
	window() int

	// unacknowledged is how much output has left the stream and has not reached the peer.
	unacknowledged() int
	sendFIN()
	// close releases everything, in the way that the stream's state asks for.
	close()
}

// A layer passes on whatever the type that embeds it does not handle.
type layer struct {
	transport
	stream *Stream
}

func (l *layer) below() transport { return l.transport }

// transports yields the stream's layers from the top, and then the bottom.
func (s *Stream) transports(yield func(transport) bool) {
	for t := s.transport; yield(t); {
		l, isLayer := t.(interface{ below() transport })
		if !isLayer {
			return
		}
		t = l.below()
	}
}

func (s *Stream) bottom() (last transport) {
	for t := range s.transports {
		last = t
	}
	return last
}

// unread gives a new layer the input that no Receiver has consumed. How the input ends is now for that layer to say.
func (s *Stream) unread(to *buffer.Buffer) {
	if s.loop.offering == s { // how much is left is known when OnData returns
		if s.loop.leftovers == nil {
			s.loop.leftovers = to
		}
		return
	}
	*to, s.in, s.input = s.in, buffer.Buffer{}, flowing
	s.wake()
}

// receiveAfter returns the input that was waiting when a layer was added, and then reads from the transport below.
func receiveAfter(unread *buffer.Buffer, from transport, into []byte) (int, error) {
	if unread.Len() > 0 {
		return unread.Take(into), nil
	}
	return from.receive(into)
}

// sendFrom sends as much of b as the stream has room for.
func (s *Stream) sendFrom(b *buffer.Buffer, to transport) {
	for b.Len() > 0 && !s.full && !s.broken() {
		if sent := to.send(b.Bytes()); !s.broken() {
			b.Discard(sent)
		}
		if s.full {
			b.Shrink(4) // the rest may wait for long
		}
	}
}
