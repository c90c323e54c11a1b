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
	// Owner is the connection, as it was given to [Go].
	Owner Owner
}

func (e *CoroutineError) Error() string { return fmt.Sprintf("%s failed: %v", e.Origin, e.Err) }
func (e *CoroutineError) Unwrap() error { return e.Err }

// A connection is an Owner that a peer waits on, so it must not outlive a coroutine that failed.
type connection interface {
	// endFor ends the connection, and reports whether err is only its ordinary end.
	// If err is that of a read, endOf is the scope of its stream or flow.
	endFor(err error, endOf *scope) (ordinary bool)
}

// noteError remembers whose read failed, since the error itself must stay bare. The coroutine may be nil.
func (co *Coroutine) noteError(err error, endOf *scope) {
	if co != nil && isPeersDoing(err) {
		co.endOf = endOf
	}
}

// isPeersDoing reports whether err is one that a peer can give a read: by closing, sending too much, or sending nothing.
func isPeersDoing(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrTimeout)
}

// endConnection deals with the error of a Future that nobody awaits, and that is
// the coroutine's own or waits for it. It reports whether owner is a connection.
func (co *Coroutine) endConnection(owner Owner, err error, endOf *scope) bool {
	c, ok := owner.(connection)
	if !ok || isPanic(err) || errors.Is(err, ErrCanceled) && !co.failed {
		return false
	}
	if !c.endFor(err, endOf) {
		_, body := co.waiter.task.blame()
		report := &CoroutineError{Origin: describe(body), Err: err, Owner: owner}
		co.loop.ready.Push(plainTask(func() { co.loop.options.Report(report) }))
	}
	return true
}

func (s *Stream) endFor(err error, endOf *scope) (ordinary bool) {
	switch ownEnd := endOf == &s.scope; {
	case ownEnd && errors.Is(err, io.EOF):
		s.Close()
	case ownEnd && errors.Is(err, io.ErrUnexpectedEOF):
		s.CloseWith(CauseDone, err)
	case ownEnd && errors.Is(err, ErrTooLarge):
		s.Abort(CauseTooLarge, err)
	case ownEnd && errors.Is(err, ErrTimeout):
		s.Abort(CauseIdleTimeout, err)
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

func (f *Flow) endFor(err error, endOf *scope) (ordinary bool) {
	if endOf == &f.scope && errors.Is(err, ErrTimeout) {
		f.CloseWith(CauseIdleTimeout, err)
		return true
	}
	ordinary = f.Closed() && (errors.Is(err, net.ErrClosed) || errors.Is(err, ErrCanceled))
	f.CloseWith(CauseHandlerError, err)
	return ordinary
}
