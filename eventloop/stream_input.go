package eventloop

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	readSize          = 256 << 10 // a stream's share of one step of a turn
	defaultInputLimit = 1 << 20
)

// A Receiver is given a stream's input.
type Receiver interface {
	// OnData is given what has arrived, and returns how much of it has been dealt
	// with. It may overwrite that part. The rest is offered again when more
	// arrives, after Resume, or to the next Receiver. The slice is valid until
	// OnData returns.
	OnData(s *Stream, in []byte) (consumed int)

	// OnEOF says that the peer will send no more; rest is what OnData left. The
	// stream stays open for writing until it is closed. If the stream is cut,
	// OnEOF is not called: see [Stream.OnClose].
	OnEOF(s *Stream, rest []byte)
}

type inputState uint8

const (
	flowing  inputState = iota
	ended               // the peer ended it in order
	brokeOff            // it stopped at a fault
)

// SetReceiver sends further input to r, starting with what the last Receiver
// left, and ends a Pause. While r is nil, input waits.
func (s *Stream) SetReceiver(r Receiver) {
	s.receiver, s.toldEOF = r, false
	s.Resume()
}

// Pause stops input, and the news of its end, until Resume. The peer is held back by TCP.
func (s *Stream) Pause() {
	s.paused = true
	if s.broken() {
		s.wake()
	}
}

// Resume lets input flow again, starting with what the Receiver left.
func (s *Stream) Resume() {
	s.paused, s.unseen = false, true
	if s.in.len() > 0 || s.input != flowing || s.canRead() {
		s.wake()
	}
}

// SetInputLimit sets how much OnData may leave, unless it pauses, before the
// stream is cut with [CauseTooLarge]. The default is 1 MiB.
func (s *Stream) SetInputLimit(limit int) { s.extra().inputLimit = limit }

// listening reports whether the receiver may be called now. Once the socket has
// broken, what is left is bounded by the kernel's buffer, and is not held back.
func (s *Stream) listening() bool {
	return s.state == open && s.receiver != nil && !s.paused &&
		(s.sink == nil || !s.sink.backedUp() || s.broken())
}

func (s *Stream) canRead() bool {
	return s.input == flowing && (s.readable || s.tls != nil && s.tls.pending())
}

func (s *Stream) hasUnseen() bool { return s.unseen && s.in.len() > 0 }

func (s *Stream) shouldRead() bool {
	return s.canRead() && (s.listening() || s.state == open && s.broken())
}

func (s *Stream) receive() {
	if s.unseen && s.listening() {
		s.offer(nil)
	}
	if s.shouldRead() && !s.splice() {
		if arrived := s.read(); len(arrived) > 0 {
			s.offer(arrived)
		}
	}
	if s.input == ended && !s.toldEOF && !s.hasUnseen() && s.listening() {
		s.toldEOF = true
		s.loop.timeReceiver(s.receiver, onEOF)
		s.receiver.OnEOF(s, s.in.bytes())
	}
	switch {
	case s.shouldRead(), s.hasUnseen() && s.listening(): // OnData may have named the next Receiver
		s.wake()
	case s.state == open && s.broken():
		s.closeBroken()
	}
}

// offer gives the receiver what it left before, and what has arrived since.
func (s *Stream) offer(arrived []byte) {
	switch {
	case !s.listening():
		s.in.append(arrived)
		s.unseen = true
		return
	case s.in.len() > 0:
		s.in.append(arrived)
		s.in.discard(s.callReceiver(s.in.bytes()))
	case len(arrived) > 0:
		s.in.append(arrived[s.callReceiver(arrived):])
	}

	limit := defaultInputLimit
	if s.rare != nil && s.rare.inputLimit > 0 {
		limit = s.rare.inputLimit
	}
	if s.in.len() > limit && !s.paused && !s.unseen && s.state == open {
		s.Abort(CauseTooLarge, fmt.Errorf("over %d bytes of input are waiting for the rest of a message", limit))
	}
}

func (s *Stream) callReceiver(in []byte) int {
	s.unseen = false
	s.loop.timeReceiver(s.receiver, onData)
	consumed := s.receiver.OnData(s, slices.Clip(in))
	if consumed < 0 || consumed > len(in) {
		panic(fmt.Sprintf("OnData consumed %d of %d bytes", consumed, len(in)))
	}
	return consumed
}

// read returns the next input, in one of the loop's buffers.
func (s *Stream) read() []byte {
	if s.tls != nil {
		return s.tls.read()
	}
	n, err := s.readSocket(s.loop.readBuffer)
	switch {
	case err != nil:
		s.input = brokeOff
	case s.sawFIN:
		s.input = ended
	}
	return s.loop.readBuffer[:n]
}

// readSocket reads once. It returns the socket's fault when all that came before has been read.
func (s *Stream) readSocket(into []byte) (int, error) {
	n, err := sys.Receive(int(s.fd), into)
	s.bytesIn += int64(n)
	if n > 0 {
		s.moved()
		// A short read has emptied the queue, and more data will bring an event.
		// But a FIN or a fault that came with these bytes will not.
		s.readable = n == len(into) || s.peerClosed || s.urgent || s.broken()
		return n, nil
	}

	s.readable = false
	switch {
	case err == nil && (!s.broken() || errors.Is(s.rare.fault, syscall.EPIPE)):
		// EPIPE is how Linux reports a reset that came after the peer's FIN.
		s.sawFIN = true
		return 0, nil
	case err != nil && !wouldBlock(err):
		s.breakWith(err)
	case !s.broken():
		return 0, nil
	}
	return 0, s.rare.fault
}

func wouldBlock(err error) bool {
	errno, ok := err.(syscall.Errno) //nolint:errorlint // package sys returns these bare, and this is the hot path
	return ok && errno == syscall.EAGAIN
}
