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
// the caller's to keep. A read that fails consumes nothing. Nor does one that is cancelled
// before its result is taken, unless later input has been taken meanwhile.
// If the input ends first, the error is [io.EOF], or [io.ErrUnexpectedEOF] if
// there are bytes left, which ReadUntilClose returns. If the stream is closed or
// cut, the error wraps [net.ErrClosed] and the detail of the cause.
//
// In a coroutine, a read whose bytes have arrived is done at once, until the coroutine has had its share of the turn.
func (s *Stream) ReadBytes(owner Owner, n int) *Future[[]byte] {
	return s.startRead(owner, &wanted{kind: readExactly, limit: n})
}

// ReadSome returns a Future of what arrives next: at least one byte and at most limit. See [Stream.ReadBytes].
func (s *Stream) ReadSome(owner Owner, limit int) *Future[[]byte] {
	return s.startRead(owner, &wanted{kind: readSome, limit: limit})
}

// ReadUntil returns a Future of the input up to and including delimiter. If that
// would be over limit bytes, the error is [ErrTooLarge]. See [Stream.ReadBytes].
func (s *Stream) ReadUntil(owner Owner, delimiter string, limit int) *Future[[]byte] {
	return s.startRead(owner, &wanted{kind: readUntil, limit: limit, delimiter: delimiter})
}

// ReadUntilClose returns a Future of all further input, once the peer has ended
// it. If that is over limit bytes, the error is [ErrTooLarge]. See [Stream.ReadBytes].
func (s *Stream) ReadUntilClose(owner Owner, limit int) *Future[[]byte] {
	return s.startRead(owner, &wanted{kind: readToEnd, limit: limit})
}

type readKind uint8

const (
	readExactly readKind = iota
	readSome
	readUntil
	readToEnd
)

// wanted is what a read asks for.
type wanted struct {
	kind      readKind
	limit     int
	delimiter string
	searched  int    // no delimiter starts before this
	into      []byte // for the result; if nil, that is allocated
}

func (w *wanted) check() error {
	switch {
	case w.limit < 0, w.limit == 0 && w.kind == readSome:
		return fmt.Errorf("cannot read with a size of %d bytes", w.limit)
	case w.kind == readUntil && w.delimiter == "":
		return errors.New("ReadUntil needs a delimiter of at least one byte")
	}
	return nil
}

// measure returns how much of in is the result, or 0 if that is not there yet.
func (w *wanted) measure(in []byte) int {
	in = in[:min(len(in), w.limit)]
	switch {
	case w.kind == readSome, w.kind == readExactly && len(in) == w.limit:
		return len(in)
	case w.kind == readUntil:
		if at := bytes.Index(in[w.searched:], []byte(w.delimiter)); at >= 0 {
			return w.searched + at + len(w.delimiter)
		}
		w.searched = max(0, len(in)-len(w.delimiter)+1)
	}
	return 0
}

// A read is a stream's Receiver until it is done. Its input waits in the stream, so giving up loses none.
type read struct {
	readResult
	wanted
	inStream   link
	inputLimit int // the stream's own, to put back
}

func (s *Stream) startRead(owner Owner, w *wanted) *Future[[]byte] {
	s.loop.checkCaller()
	invalid := w.check()
	if invalid == nil && s.mayReadAtOnce() {
		if n := w.measure(s.in.Bytes()); n > 0 {
			return s.readAtOnce(owner, n, w.into)
		}
	}

	r := &read{wanted: *w}
	r.stream, r.endOf = s, &s.scope
	r.attach(owner)
	_, reading := s.receiver.(*read)
	switch {
	case r.Done():
	case invalid != nil:
		r.SetError(invalid)
	case reading:
		r.SetError(errors.New("the stream has a read pending; wait for it or cancel it first"))
	case r.kind == readExactly && r.limit == 0:
		r.SetResult([]byte{})
	case !s.scope.add(&r.inStream, (*readInStream)(r)):
		r.SetError(s.closedError())
	default:
		rare := s.extra()
		r.inputLimit, rare.inputLimit = rare.inputLimit, math.MaxInt
		s.SetReceiver(r)
		whenEnded(r, r.leaveStream)
	}
	return &r.Future
}

// mayReadAtOnce is for a coroutine only: a callback may be inside OnData, which has the input on loan.
func (s *Stream) mayReadAtOnce() bool {
	co := s.loop.runner.coroutine
	return co != nil && s.receiver == nil && s.inputMayFlow() && co.hasShareLeft()
}

func (s *Stream) readAtOnce(owner Owner, n int, into []byte) *Future[[]byte] {
	r := &readResult{stream: s}
	r.attach(owner)
	if !r.Done() {
		r.deliver(s.in.Bytes()[:n], into)
		s.noteUse()
		s.in.Discard(n)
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
		r.deliver(in[:n], r.into)
	case r.kind == readUntil && len(in) >= r.limit:
		r.SetError(fmt.Errorf("%w: no %q within %d bytes", ErrTooLarge, r.delimiter, r.limit))
	case r.kind == readToEnd && len(in) > r.limit:
		r.SetError(fmt.Errorf("%w: no end within %d bytes", ErrTooLarge, r.limit))
	}
	return n
}

func (r *read) OnEOF(s *Stream, rest []byte) {
	switch {
	case r.kind == readToEnd:
		r.deliver(rest, nil)
		s.in.Release()
	case len(rest) == 0:
		r.SetError(io.EOF)
	default:
		r.SetError(io.ErrUnexpectedEOF)
	}
}

func (s *Stream) closedError() error {
	cause, detail := s.Cause()
	err := fmt.Errorf("%w (%v)", net.ErrClosed, cause)
	if detail != nil {
		err = fmt.Errorf("%w: %w", err, detail)
	}
	return err
}

// A readInStream is a read as its stream's dependent, whoever its owner is.
type readInStream read

func (r *readInStream) ownerEnded(bool) { r.SetError(r.stream.closedError()) }
