package eventloop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

// ErrCanceled is the error of a Future that was cancelled, or whose owner ended.
var ErrCanceled = context.Canceled

// ErrPending is what Result returns for a Future that is not done.
var ErrPending = errors.New("the Future is not done yet")

// A Future is the outcome of something that happens once. It is also an
// [Owner]: what was started for it is cancelled when it is done.
//
// An error that nobody looks at is reported when the Future's owner ends or the
// Future is collected, whichever comes first.
type Future[T any] struct {
	link  link
	scope scope // ended when the Future is done
	loop  *Loop
	owner Owner

	value T
	err   error

	callback func(T, error) // most Futures have one waiter, and it costs no allocation
	others   []task
	unseen   *unseenError
}

// NewFuture returns a pending Future, for the caller to complete.
func NewFuture[T any](owner Owner) *Future[T] {
	f := new(Future[T])
	f.attach(owner)
	return f
}

func (f *Future[T]) attach(owner Owner) {
	f.loop, f.owner = owner.Loop(), owner
	if !owner.owned().add(&f.link, f) {
		f.Cancel()
	}
}

// Done reports whether the Future has a result or an error.
func (f *Future[T]) Done() bool { return f.scope.ended }

// Result returns the outcome, or [ErrPending].
func (f *Future[T]) Result() (T, error) {
	if !f.Done() {
		return f.value, ErrPending
	}
	f.markSeen()
	return f.value, f.err
}

// AddDoneCallback has the loop call callback, exactly once, when the Future is
// done, even if it was cancelled or is done already. Callbacks run in order.
func (f *Future[T]) AddDoneCallback(callback func(T, error)) {
	if !f.Done() && !f.awaited() {
		f.callback = callback
		return
	}
	f.addWaiter(&doneCallback[T]{f, callback})
}

func (f *Future[T]) addWaiter(waiter task) {
	if f.Done() {
		f.markSeen()
		f.loop.ready.push(waiter)
		return
	}
	f.others = append(f.others, waiter)
}

func (f *Future[T]) awaited() bool { return f.callback != nil || len(f.others) > 0 }

// SetResult completes the Future. Like SetError and Cancel, it does nothing to one that is done.
func (f *Future[T]) SetResult(value T) { f.complete(value, nil) }

// SetError fails the Future.
func (f *Future[T]) SetError(err error) {
	var zero T
	f.complete(zero, err)
}

// Cancel fails the Future with [ErrCanceled], which stops the work behind it.
func (f *Future[T]) Cancel() { f.SetError(ErrCanceled) }

func (f *Future[T]) complete(value T, err error) {
	if f.Done() {
		return
	}
	f.value, f.err = value, err
	f.link.remove()
	f.scope.end(err == nil)
	if err != nil && !f.awaited() && !errors.Is(err, ErrCanceled) {
		f.unseen = newUnseenError(f.owner, err)
		runtime.AddCleanup(f, (*unseenError).collected, f.unseen)
	}
	if f.callback != nil {
		f.loop.ready.push(f)
	}
	for _, waiter := range f.others {
		f.loop.ready.push(waiter)
	}
	f.others = nil
}

func (f *Future[T]) markSeen() {
	if f.unseen != nil {
		f.unseen.link.remove()
	}
}

// Loop returns the loop that the Future is on.
func (f *Future[T]) Loop() *Loop         { return f.loop }
func (f *Future[T]) owned() *scope       { return &f.scope }
func (f *Future[T]) ownerEnded(bool)     { f.Cancel() }
func (f *Future[T]) run()                { f.callback(f.value, f.err) }
func (f *Future[T]) blame() (Owner, any) { return f.owner, f.callback }

func (f *Future[T]) fail(err error) {
	if f.Done() || !f.awaited() {
		f.owner.fail(err) // nobody else would hear of it
	}
	f.SetError(err)
	f.markSeen() // the panic has been reported
}

type doneCallback[T any] struct {
	future   *Future[T]
	callback func(T, error)
}

func (c *doneCallback[T]) run()                { c.callback(c.future.value, c.future.err) }
func (c *doneCallback[T]) blame() (Owner, any) { return c.future.owner, c.callback }

// An unseenError stays in its owner's scope until somebody looks at it, or it is reported.
type unseenError struct {
	link link
	loop *Loop
	err  error
}

func newUnseenError(owner Owner, err error) *unseenError {
	u := &unseenError{loop: owner.Loop(), err: err}
	owner.owned().add(&u.link, u)
	return u
}

func (u *unseenError) ownerEnded(bool) { u.loop.ready.push(plainTask(u.report)) }

func (u *unseenError) collected() {
	u.loop.Post(func() {
		if u.link.from != nil {
			u.link.remove()
			u.report()
		}
	})
}

func (u *unseenError) report() {
	u.loop.options.Report(fmt.Errorf("nobody looked at a Future's error: %w", u.err))
}
