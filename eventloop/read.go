package eventloop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
)

// ErrTooLarge is the error of a read that reached its limit. The stream stays open, so that the peer can be told.
var ErrTooLarge = errors.New("the input is over the read's limit")

// ReadBytes returns a Future of the next n bytes.
//
// What follows holds for all four reads. A read takes the place of the stream's
// Receiver, and leaves it with none; one may be pending at a time. The result is
// the caller's to keep. A read that fails or is cancelled consumes nothing.
// If the input ends first, the error is [io.EOF], or [io.ErrUnexpectedEOF] if
// there are bytes left, which ReadUntilClose returns. If the stream is closed or
// cut, the error wraps [net.ErrClosed] and the detail of the cause.
func (s *Stream) ReadBytes(owner Owner, n int) *Future[[]byte] {
	return s.startRead(owner, &read{kind: readExactly, limit: n})
}

// ReadSome returns a Future of what arrives next: at least one byte and at most limit. See [Stream.ReadBytes].
func (s *Stream) ReadSome(owner Owner, limit int) *Future[[]byte] {
	return s.startRead(owner, &read{kind: readSome, limit: limit})
}

// ReadUntil returns a Future of the input up to and including delimiter. If that
// would be over limit bytes, the error is [ErrTooLarge]. See [Stream.ReadBytes].
func (s *Stream) ReadUntil(owner Owner, delimiter string, limit int) *Future[[]byte] {
	return s.startRead(owner, &read{kind: readUntil, limit: limit, delimiter: []byte(delimiter)})
}

// ReadUntilClose returns a Future of all further input, once the peer has ended
// it. If that is over limit bytes, the error is [ErrTooLarge]. See [Stream.ReadBytes].
func (s *Stream) ReadUntilClose(owner Owner, limit int) *Future[[]byte] {
	return s.startRead(owner, &read{kind: readToEnd, limit: limit})
}

type readKind uint8

const (
	readExactly readKind = iota
	readSome
	readUntil
	readToEnd
)

// A read is a stream's Receiver until it is done. Its input waits in the stream, so giving up loses none.
type read struct {
	Future[[]byte]
	stream   *Stream
	inStream link

	kind       readKind
	limit      int
	delimiter  []byte
	searched   int // no delimiter starts before this
	inputLimit int // the stream's own, to put back
	lent       []byte
}

func (s *Stream) startRead(owner Owner, r *read) *Future[[]byte] {
	r.stream = s
	r.attach(owner)
	_, reading := s.receiver.(*read)
	switch {
	case r.Done():
	case r.limit < 0, r.limit == 0 && r.kind == readSome:
		r.SetError(fmt.Errorf("cannot read with a size of %d bytes", r.limit))
	case r.kind == readUntil && len(r.delimiter) == 0:
		r.SetError(errors.New("ReadUntil needs a delimiter of at least one byte"))
	case reading:
		r.SetError(errors.New("the stream has a read pending; wait for it or cancel it first"))
	case r.kind == readExactly && r.limit == 0:
		r.SetResult([]byte{})
	case !s.scope.add(&r.inStream, (*readInStream)(r)):
		r.streamEnded()
	default:
		rare := s.extra()
		r.inputLimit, rare.inputLimit, rare.lastRead = rare.inputLimit, math.MaxInt, nil
		s.SetReceiver(r)
		whenEnded(r, r.leaveStream)
	}
	return &r.Future
}

func (r *read) leaveStream() {
	s := r.stream
	r.inStream.remove()
	if s.receiver == Receiver(r) {
		s.SetReceiver(nil)
	}
	if _, reading := s.receiver.(*read); !reading && s.rare.inputLimit == math.MaxInt {
		s.rare.inputLimit = r.inputLimit
	}
}

func (r *read) OnData(_ *Stream, in []byte) int {
	n := r.measure(in)
	switch {
	case n > 0:
		r.deliver(in[:n])
	case r.kind == readUntil && len(in) >= r.limit:
		r.SetError(fmt.Errorf("%w: no %q within %d bytes", ErrTooLarge, r.delimiter, r.limit))
	case r.kind == readToEnd && len(in) > r.limit:
		r.SetError(fmt.Errorf("%w: no end within %d bytes", ErrTooLarge, r.limit))
	}
	return n
}

// measure returns how much of in is the result, or 0 if that is not there yet.
func (r *read) measure(in []byte) int {
	in = in[:min(len(in), r.limit)]
	switch {
	case r.kind == readSome, r.kind == readExactly && len(in) == r.limit:
		return len(in)
	case r.kind == readUntil:
		if at := bytes.Index(in[r.searched:], r.delimiter); at >= 0 {
			return r.searched + at + len(r.delimiter)
		}
		r.searched = max(0, len(in)-len(r.delimiter)+1)
	}
	return 0
}

func (r *read) OnEOF(s *Stream, rest []byte) {
	switch {
	case r.kind == readToEnd:
		r.deliver(rest)
		s.in.release()
	case len(rest) == 0:
		r.SetError(io.EOF)
	default:
		r.SetError(io.ErrUnexpectedEOF)
	}
}

func (r *read) deliver(result []byte) {
	r.lent, r.stream.rare.lastRead = bytes.Clone(result), r
	r.lend(r.lent, r)
}

func (r *read) seen() {
	if r.stream.rare.lastRead == r {
		r.stream.rare.lastRead = nil
	}
}

// giveBack returns the bytes to the front of the input, unless the stream has gone on without them.
func (r *read) giveBack() {
	s := r.stream
	if s.rare.lastRead == r && s.receiver == nil && s.state == open {
		var in buffer
		in.append(r.lent)
		in.append(s.in.bytes())
		s.in.release()
		s.in = in
	}
	r.seen()
}

func (r *read) streamEnded() {
	cause, detail := r.stream.Cause()
	err := fmt.Errorf("%w (%v)", net.ErrClosed, cause)
	if detail != nil {
		err = fmt.Errorf("%w: %w", err, detail)
	}
	r.SetError(err)
}

// A readInStream is a read as its stream's dependent, whoever its owner is.
type readInStream read

func (r *readInStream) ownerEnded(bool) { (*read)(r).streamEnded() }
