package eventloop

import (
	"context"
	"errors"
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
	waiters  waitList
	unseen   unseen
	source   *Coroutine // the coroutine whose outcome this is, or waits for
	endOf    *scope     // of the stream or flow whose read this is, or has the outcome of
}

// NewFuture returns a pending Future, for the caller to complete.
func NewFuture[T any](owner Owner) *Future[T] {
	f := new(Future[T])
	f.attach(owner)
	return f
}

func (f *Future[T]) attach(owner Owner) {
	f.loop, f.owner = owner.Loop(), owner
	f.loop.checkCaller()
	if !owner.owned().add(&f.link, f) {
		f.Cancel()
	}
}

// Done reports whether the Future has a result or an error.
func (f *Future[T]) Done() bool { return f.scope.ended }

// Result returns the outcome, or [ErrPending].
func (f *Future[T]) Result() (T, error) {
	f.loop.checkCaller()
	if !f.Done() {
		return f.value, ErrPending
	}
	f.markSeen()
	if f.err != nil {
		f.loop.runner.coroutine.noteError(f.err, f.endOf)
	}
	return f.value, f.err
}

// AddDoneCallback has the loop call callback, exactly once, when the Future is
// done, even if it was cancelled or is done already. Callbacks run in order.
// To wait for a Future that may outlive you, add the callback to a [Shield].
func (f *Future[T]) AddDoneCallback(callback func(T, error)) {
	f.loop.checkCaller()
	if !f.Done() && !f.awaited() {
		f.callback = callback
		return
	}
	c := &doneCallback[T]{future: f, callback: callback}
	c.waiter.task = c
	f.addWaiter(&c.waiter)
}

func (f *Future[T]) addWaiter(w *waiter) {
	f.loop.checkCaller()
	if !f.Done() {
		f.waiters.add(w)
		return
	}
	if f.err != nil {
		f.markSeen()
	}
	f.loop.ready.Push(w.task)
}

func (f *Future[T]) awaited() bool { return f.callback != nil || f.waiters.first != nil }

// SetResult completes the Future. Like SetError, it does nothing to one that is done.
func (f *Future[T]) SetResult(value T) { f.complete(value, nil) }

// SetError fails the Future.
func (f *Future[T]) SetError(err error) {
	var zero T
	f.complete(zero, err)
}

// PostResult completes the Future, with err unless that is nil. Any goroutine may call it.
func (f *Future[T]) PostResult(value T, err error) {
	f.loop.Post(func() { f.settle(value, err) })
}

// Cancel fails the Future with [ErrCanceled], which stops the work behind it.
//
// It does nothing to a Future that is done, with one exception. An item of a
// [Queue], a permit of a [Semaphore] or the bytes of a read go back where they
// came from, and a dialled stream is closed, if neither Result, Await nor a
// callback has been given them yet.
func (f *Future[T]) Cancel() {
	f.loop.checkCaller()
	if borrowed := f.takeLoan(); borrowed != nil {
		var zero T
		f.value, f.err = zero, ErrCanceled
		borrowed.giveBack()
	}
	f.SetError(ErrCanceled)
}

func (f *Future[T]) complete(value T, err error) {
	f.loop.checkCaller()
	if f.Done() {
		return
	}
	f.value, f.err = value, err
	if f.unseen == nil { // a loan stays with the owner, whose end gives it back
		f.link.remove()
	}
	f.scope.end(err == nil)
	if err != nil && !f.awaited() {
		if f.source != nil && f.source.endConnection(f.owner, err, f.endOf) {
			f.markSeen()
		}
		f.reportUnlessSeen()
	}
	if f.callback != nil {
		f.loop.ready.Push(f)
	}
	for w := f.waiters.first; w != nil; w = f.waiters.first {
		w.leave()
		f.loop.ready.Push(w.task)
	}
}

// settle completes the Future with the outcome of other work. A panic that nobody awaits ends the owner too.
func (f *Future[T]) settle(value T, err error) {
	if err != nil && isPanic(err) {
		f.fail(err)
		return
	}
	f.complete(value, err)
}

func (f *Future[T]) fail(err error) {
	unheard := f.Done() || !f.awaited()
	f.SetError(err)
	if unheard {
		f.owner.fail(err)
	}
}

// Loop returns the loop that the Future is on.
func (f *Future[T]) Loop() *Loop         { return f.loop }
func (f *Future[T]) owned() *scope       { return &f.scope }
func (f *Future[T]) ownerEnded(bool)     { f.Cancel() }
func (f *Future[T]) run()                { f.callback(f.Result()) }
func (f *Future[T]) blame() (Owner, any) { return f.owner, f.callback }

type doneCallback[T any] struct {
	waiter   waiter
	future   *Future[T]
	callback func(T, error)
}

func (c *doneCallback[T]) run()                { c.callback(c.future.Result()) }
func (c *doneCallback[T]) blame() (Owner, any) { return c.future.owner, c.callback }

// A waitList is a ring of the tasks that wait for a Future, oldest first.
type waitList struct{ first *waiter }

// A waiter is a task's place in a waitList. It can leave at any time, at no cost.
type waiter struct {
	task       task
	list       *waitList // nil when it is in none
	next, prev *waiter
}

func (l *waitList) add(w *waiter) {
	w.list = l
	if l.first == nil {
		l.first, w.next, w.prev = w, w, w
		return
	}
	w.next, w.prev = l.first, l.first.prev
	w.prev.next, w.next.prev = w, w
}

func (w *waiter) leave() {
	switch {
	case w.list == nil:
		return
	case w.next == w:
		w.list.first = nil
	case w.list.first == w:
		w.list.first = w.next
	}
	w.prev.next, w.next.prev = w.next, w.prev
	w.list, w.next, w.prev = nil, nil, nil
}
