package eventloop

import (
	"context"
	"iter"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// coroutineShare is how long a coroutine may go on reading and writing, with no need to wait, before the loop's other work has a turn.
const coroutineShare = 200 * time.Microsecond

// A Coroutine is a function that runs on the loop and can wait, with
// [Future.Await]. It is the [Owner] of what it starts: when it returns, its
// timers and Futures are cancelled and the streams that it dialled are closed.
type Coroutine struct {
	loop   *Loop
	future AnyFuture
	scope  *scope // the Future's
	hook   link   // in that scope, to hear of a cancellation
	waiter waiter
	endOf  *scope // whose read it was, when the coroutine was last given an error that a peer can cause; nil if no stream's

	resume  func() (struct{}, bool)
	suspend func(struct{}) bool

	goroutine goroutineID
	state     coroutineState
	orphaned  bool  // its owner ended while it was running
	failed    bool  // it returned an error
	calls     uint8 // to hasShareLeft since it was resumed, modulo 256
}

type coroutineState uint8

const (
	unstarted coroutineState = iota
	executing
	suspended
	returned
)

// unwind is the panic that takes a cancelled coroutine through its deferred calls.
type unwind struct{}

func (unwind) String() string { return "the coroutine was cancelled" }

// Go starts body as a coroutine, after the callbacks that are queued now, and
// returns the Future of what it returns.
//
// If that Future is cancelled, or owner ends, the Await that body is in does not
// return: body's deferred calls run, as in a panic. A panic becomes the Future's
// error, and if nothing is waiting for the Future, it ends owner too.
//
// If owner is a stream and nothing is waiting for the Future, an error from body
// ends the stream. The end of the stream's own input, as a read gave it, closes it in order. Such a
// read's [ErrTooLarge] or [ErrTimeout] resets it, with [CauseTooLarge] or [CauseIdleTimeout]. Any other error
// resets it, even the [io.EOF] of another stream or a file, and is reported as a [*CoroutineError].
func Go[T any](owner Owner, body func(co *Coroutine) (T, error)) *Future[T] {
	return &start(owner, body).Future
}

// RunSync runs the loop, which must not be running, until the coroutine body has
// returned. If [Loop.Stop] is called first, body is cancelled.
func RunSync[T any](l *Loop, body func(co *Coroutine) (T, error)) (T, error) {
	if l.stopwatch.running {
		panic("RunSync was called on a running loop; use Go and Await there")
	}
	l.enter()
	defer l.leave()
	l.tick()
	r := start(l, body)
	for r.co.state != returned {
		if l.stopping.Load() {
			r.Cancel()
		}
		l.turn()
	}
	if l.ready.Len() > 0 && !l.root.ended {
		l.turn() // what body owned has been cancelled: its coroutines unwind, and its streams begin to close
	}
	l.stopping.Store(false)
	return r.Result()
}

// RunOn runs body as a coroutine of owner, whose loop is running, and waits for
// its outcome. It is for any goroutine but that loop's. If ctx ends first, body is
// cancelled, and RunOn returns the context's error without waiting for the loop.
func RunOn[T any](ctx context.Context, owner Owner, body func(co *Coroutine) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	var (
		zero    T
		running *Future[T]
	)
	l, done := owner.Loop(), make(chan outcome, 1)
	l.checkCallerMayWait()
	if ctx.Err() != nil {
		return zero, ctx.Err()
	}
	if !l.Post(func() {
		running = Go(owner, body)
		running.AddDoneCallback(func(value T, err error) { done <- outcome{value, err} })
	}) {
		return zero, ErrCanceled
	}
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		l.Post(func() { running.Cancel() })
		return zero, ctx.Err()
	}
}

// Await suspends co, which must be the coroutine that calls it, until the Future
// is done, and returns the outcome. The loop runs other work meanwhile. If the
// Future is done already, Await returns at once.
//
// Do not wait between [runtime.LockOSThread] and its unlock: the runtime ends the
// process. Give code that needs a thread of its own to [RunInExecutor].
func (f *Future[T]) Await(co *Coroutine) (T, error) {
	co.checkRunning(f.loop)
	if co.orphaned {
		co.future.Cancel()
	}
	if !f.Done() && !co.scope.ended {
		f.waiters.add(&co.waiter)
		co.state = suspended
		co.suspend(struct{}{})
	}
	if co.scope.ended {
		f.abandon()
		panic(unwind{})
	}
	return f.Result()
}

func (co *Coroutine) checkRunning(l *Loop) {
	switch {
	case co == nil || co.loop == nil:
		panic("Await needs a coroutine: start one with Go, or use AddDoneCallback; another goroutine uses RunOn")
	case co.loop != l:
		panic("Await was given a coroutine of another loop than the Future's; use Post or PostResult between loops")
	case co.state != executing:
		panic("Await must be given the coroutine that calls it; a callback cannot wait, but can start one with Go")
	}
	l.checkCaller()
}

// hasShareLeft counts a read or a write. It looks at the clock only now and then, which costs as much as they do.
func (co *Coroutine) hasShareLeft() bool {
	const callsBetweenChecks = 8
	if (co.calls+1)%callsBetweenChecks == 0 && clock.Now()-co.loop.stopwatch.began >= coroutineShare {
		return false
	}
	co.calls++
	return true
}

// Loop returns the loop that the coroutine is on.
func (co *Coroutine) Loop() *Loop    { return co.loop }
func (co *Coroutine) owned() *scope  { return co.scope }
func (co *Coroutine) fail(err error) { co.future.fail(err) }

// ownerEnded wakes a coroutine whose Future is done, so that it unwinds.
func (co *Coroutine) ownerEnded(bool) {
	if co.waiter.list != nil {
		co.waiter.leave()
		co.loop.ready.Push(co.waiter.task)
	}
}

// A routine is the part of a coroutine that knows the type of its result. It is the task that resumes it.
type routine[T any] struct {
	Future[T]
	co   Coroutine
	body func(*Coroutine) (T, error)
}

func start[T any](owner Owner, body func(*Coroutine) (T, error)) *routine[T] {
	r := &routine[T]{body: body}
	r.attach(owner)
	if r.Done() {
		r.co.state = returned
		return r
	}
	r.link.dependent, r.source = r, &r.co
	r.co = Coroutine{loop: r.loop, future: &r.Future, scope: &r.scope, waiter: waiter{task: r}}
	r.scope.add(&r.co.hook, &r.co)
	r.loop.ready.Push(r)
	return r
}

// ownerEnded lets a coroutine that closes its own stream still return its outcome.
func (r *routine[T]) ownerEnded(bool) {
	if r.co.state == executing {
		r.co.orphaned = true
	} else {
		r.Cancel()
	}
}

func (r *routine[T]) blame() (Owner, any) { return &r.Future, r.body }

func (r *routine[T]) run() {
	if r.co.state == unstarted {
		if r.Done() {
			r.co.state = returned
			return
		}
		r.co.resume, _ = iter.Pull(r.main) // main always runs to its end, so there is nothing to stop
	}
	r.co.state, r.co.calls = executing, 0
	r.loop.switchTo(&r.co)
	defer r.loop.switchTo(nil)
	r.co.resume()
}

// main runs on the coroutine's own stack, which is where a panic's trace is.
func (r *routine[T]) main(suspend func(struct{}) bool) {
	r.co.suspend, r.co.goroutine = suspend, currentGoroutine()
	r.loop.switchTo(&r.co) // now that its goroutine is known
	defer func() {
		r.co.state = returned
		if value := recover(); value != nil && value != (unwind{}) {
			err := newPanicError(value)
			r.loop.options.Report(err)
			r.fail(err)
		}
	}()
	value, err := r.body(&r.co)
	r.co.failed, r.endOf = err != nil, r.co.endOf
	r.settle(value, err)
}
