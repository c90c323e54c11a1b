package eventloop

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
)

// An unseen is an outcome that must not be lost if nobody looks at it: an error, or a loan.
type unseen interface{ seen() }

func (f *Future[T]) markSeen() {
	if f.unseen != nil {
		f.link.remove()
		f.unseen.seen()
		f.unseen = nil
	}
	if f.err != nil {
		f.unseen = seenError{}
	}
}

// seenError keeps an error from being reported later.
type seenError struct{}

func (seenError) seen() {}

// A loan is a result that was taken from somewhere. A Future's waiters run
// later than it is completed, and may be cancelled in between.
type loan interface {
	unseen
	giveBack()
}

// lend completes a pending Future with a value that goes back if the Future is cancelled before anybody looks.
func (f *Future[T]) lend(value T, borrowed loan) {
	f.unseen = borrowed
	f.SetResult(value)
}

// takeLoan makes the Future's loan, if it has one, the caller's concern.
func (f *Future[T]) takeLoan() loan {
	borrowed, ok := f.unseen.(loan)
	if ok {
		f.link.remove()
		f.unseen = nil
	}
	return borrowed
}

// A giveBackFunc is a loan that needs no word when it is kept.
type giveBackFunc func()

func (giveBackFunc) seen()       {}
func (f giveBackFunc) giveBack() { f() }

// loans are the loans of several Futures, held by one.
type loans []loan

func (all loans) seen() {
	for _, borrowed := range all {
		borrowed.seen()
	}
}

// giveBack goes backwards, since each item returns to the front of its queue.
func (all loans) giveBack() {
	for _, borrowed := range slices.Backward(all) {
		borrowed.giveBack()
	}
}

// reportUnlessSeen sees to it that the Future's error is not lost. A panic was reported when it was caught.
func (f *Future[T]) reportUnlessSeen() {
	if f.err == nil || f.unseen != nil || errors.Is(f.err, ErrCanceled) || isPanic(f.err) {
		return
	}
	u := &unseenError{loop: f.loop, err: f.err}
	f.unseen = u
	if f.owner.owned().add(&u.link, u) {
		runtime.AddCleanup(f, (*unseenError).collected, u)
	} else {
		u.ownerEnded(false)
	}
}

// abandon reports the error that a cancelled waiter never looked at, unless it only tells how a wait or a read ended.
func (f *Future[T]) abandon() {
	for _, ordinary := range [...]error{ErrTimeout, ErrTooLarge, net.ErrClosed, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(f.err, ordinary) {
			return
		}
	}
	f.reportUnlessSeen()
}

// An unseenError stays in its owner's scope until somebody looks at it, or it is reported.
type unseenError struct {
	link link
	loop *Loop
	err  error // nil once it has been seen or reported
}

func (u *unseenError) ownerEnded(bool) { u.loop.ready.Push(plainTask(u.report)) }
func (u *unseenError) collected()      { u.loop.Post(u.report) }

func (u *unseenError) seen() {
	u.link.remove()
	u.err = nil
}

func (u *unseenError) report() {
	if err := u.err; err != nil {
		u.seen()
		u.loop.options.Report(fmt.Errorf("nobody looked at a Future's error: %w", err))
	}
}
