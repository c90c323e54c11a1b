package eventloop

import (
	"errors"
	"fmt"
	"io"
	"net"
)

// A CoroutineError reports an error that a connection's coroutine returned and nobody awaited.
type CoroutineError struct {
	// Origin is the coroutine's function, with its file and line.
	Origin string
	Err    error
}

func (e *CoroutineError) Error() string { return fmt.Sprintf("%s failed: %v", e.Origin, e.Err) }
func (e *CoroutineError) Unwrap() error { return e.Err }

// A connection is an Owner that a peer waits on, so it must not outlive a coroutine that failed.
type connection interface {
	// endFor ends the connection, and reports whether err is only its ordinary end.
	// If err tells of the end of a stream's input, endOf is that stream.
	endFor(err error, endOf *Stream) (ordinary bool)
}

// noteError remembers where an EOF came from, since the error itself must stay bare. The coroutine may be nil.
func (co *Coroutine) noteError(err error, endOf *Stream) {
	if co != nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) {
		co.endOf = endOf
	}
}

// endConnection deals with the error of a Future that nobody awaits, and that is
// the coroutine's own or waits for it. It reports whether owner is a connection.
func (co *Coroutine) endConnection(owner Owner, err error, endOf *Stream) bool {
	c, ok := owner.(connection)
	if !ok || isPanic(err) || errors.Is(err, ErrCanceled) && !co.failed {
		return false
	}
	if !c.endFor(err, endOf) {
		_, body := co.waiter.task.blame()
		report := &CoroutineError{Origin: describe(body), Err: err}
		co.loop.ready.Push(plainTask(func() { co.loop.options.Report(report) }))
	}
	return true
}

func (s *Stream) endFor(err error, endOf *Stream) (ordinary bool) {
	switch ownEnd := endOf == s; {
	case ownEnd && errors.Is(err, io.EOF):
		s.Close()
	case ownEnd && errors.Is(err, io.ErrUnexpectedEOF):
		s.CloseWith(CauseDone, err)
	case s.Closed() && (errors.Is(err, net.ErrClosed) || errors.Is(err, ErrCanceled)):
	case errors.Is(err, ErrTooLarge):
		s.Abort(CauseTooLarge, err)
		return false
	default:
		s.Abort(CauseHandlerError, err)
		return false
	}
	return true
}

func (f *Flow) endFor(err error, _ *Stream) (ordinary bool) {
	ordinary = f.Closed() && (errors.Is(err, net.ErrClosed) || errors.Is(err, ErrCanceled))
	f.CloseWith(CauseHandlerError, err)
	return ordinary
}
