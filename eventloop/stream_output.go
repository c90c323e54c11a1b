package eventloop

import (
	"slices"
	"unsafe"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	highWater = 64 << 10
	// eagerSize is the output that is sent at once. Less waits for the end of the turn, to share a system call.
	eagerSize = 4 << 10
)

type outputState uint8

const (
	writable outputState = iota
	finWanted
	finSent
)

// Write sends p, or keeps a copy until it can. It never blocks and never fails:
// a stream that breaks is closed, and output after a close is dropped. A writer
// that could outrun the peer checks Congested.
func (s *Stream) Write(p []byte) {
	if !s.takesOutput() || len(p) == 0 {
		if s.broken() && s.sink == s {
			s.abortSoon() // a handler that only writes has no other way to learn that its client left
		}
		return
	}
	switch {
	case s.tls != nil:
		s.tls.write(p)
	case len(p) >= eagerSize && !s.hasOutput() && !s.full:
		if sent := s.send(p); !s.broken() {
			s.out.append(p[sent:])
		}
	default:
		s.out.append(p)
	}
	if s.out.len() >= eagerSize {
		s.flush()
	} else if s.hasOutput() {
		s.flushLater()
	}
}

// WriteString is Write for a string.
func (s *Stream) WriteString(text string) {
	s.Write(unsafe.Slice(unsafe.StringData(text), len(text)))
}

// CloseWrite ends the output, after what has been written: a FIN, preceded over TLS by close_notify. Input goes on.
func (s *Stream) CloseWrite() { s.closeWrite(true) }

func (s *Stream) closeWrite(notify bool) {
	if s.state != open || s.output != writable {
		return
	}
	if s.tls != nil && notify && !s.broken() {
		s.tls.sendCloseNotify()
	}
	s.output = finWanted
	s.flushLater()
}

// Congested reports whether a writer should wait for Drain: 64 KiB or more is
// waiting for the peer, or the stream takes no more output.
func (s *Stream) Congested() bool { return s.backedUp() || !s.takesOutput() }

// Drain returns a Future that is done when the kernel has taken all that has
// been written. It is cancelled if the stream closes first.
func (s *Stream) Drain() *Future[struct{}] {
	drained := NewFuture[struct{}](s)
	rare := s.extra()
	if len(rare.drains) == cap(rare.drains) { // forget those that were cancelled, rarely enough to stay linear
		pending := slices.DeleteFunc(rare.drains, (*Future[struct{}]).Done)
		rare.drains = slices.Grow(pending, len(pending))
	}
	rare.drains = append(rare.drains, drained)
	s.flushLater()
	if s.broken() {
		s.abortSoon()
	}
	return drained
}

func (s *Stream) takesOutput() bool { return s.state == open && s.output == writable && !s.broken() }
func (s *Stream) hasOutput() bool   { return s.out.len() > 0 || s.pipe != nil }
func (s *Stream) backedUp() bool    { return s.out.len() >= highWater || s.pipe != nil }

func (s *Stream) flushLater() {
	if !s.listed && !s.full {
		s.listed = true
		s.loop.unflushed = append(s.loop.unflushed, s)
	}
}

// flush sends what the kernel will take. It runs no user's code.
func (s *Stream) flush() {
	if s.state == closed || s.broken() {
		return
	}
	wasBackedUp := s.backedUp()
	s.flushPipe()
	for s.out.len() > 0 && !s.full {
		if sent := s.send(s.out.bytes()); !s.broken() {
			s.out.discard(sent)
		}
	}
	if wasBackedUp && !s.backedUp() && s.sink != nil {
		s.sink.wakeIfWaiting() // the stream that we feed is also the one that feeds us
	}
	if s.hasOutput() || s.broken() {
		return
	}
	if s.state != open {
		s.wake() // linger decides whether a FIN needs a call of its own
		return
	}
	s.sendFIN()
	if s.rare != nil {
		for _, drained := range s.rare.drains {
			drained.SetResult(struct{}{})
		}
		s.rare.drains = nil
	}
}

func (s *Stream) wakeIfWaiting() {
	if s.canRead() || s.in.len() > 0 || s.input == ended {
		s.wake()
	}
}

func (s *Stream) send(p []byte) int {
	n, err := sys.Send(int(s.fd), p)
	s.noteSent(n, err)
	return n
}

func (s *Stream) noteSent(n int, err error) {
	switch {
	case err == nil:
		s.bytesOut += int64(n)
		s.moved()
	case wouldBlock(err):
		s.full = true
		s.watchFor(allEvents)
	default:
		s.breakWith(err)
	}
}

func (s *Stream) sendFIN() {
	if s.output == finWanted {
		s.output = finSent
		_ = sys.SendFIN(int(s.fd)) // a socket that has broken says why in its event
	}
}

// delivery returns how much of the output the peer has received, and how much is in the kernel's queue.
func (s *Stream) delivery() (delivered, queued int64) {
	queued = int64(sys.Unacknowledged(int(s.fd)))
	if s.output == finSent && queued > 0 {
		queued-- // the FIN counts as a byte
	}
	return s.bytesOut - queued, queued
}

func (s *Stream) dropOutput() {
	s.out.release()
	if s.pipe != nil {
		s.loop.pipes.put(s.loop, s.pipe)
		s.pipe = nil
	}
}
