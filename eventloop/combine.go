package eventloop

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"time"
)

// ErrTimeout is the error of a [WithTimeout] whose time ran out.
var ErrTimeout = os.ErrDeadlineExceeded

// All returns a Future of the results of futures, in their order. When one of
// them fails, so does All, with the errors so far. When All fails or is
// cancelled, the others are cancelled.
func All[T any](owner Owner, futures ...*Future[T]) *Future[[]T] {
	all, futures := NewFuture[[]T](owner), slices.Clone(futures)
	left := len(futures)
	for _, f := range futures {
		follow(all, f, func() {
			if left--; left == 0 || f.err != nil {
				gather(all, futures)
			}
		})
	}
	cancelWhenDone(all, futures)
	if left == 0 {
		gather(all, futures)
	}
	return all
}

func gather[T any](all *Future[[]T], futures []*Future[T]) {
	var failures []error
	var canceled error
	for _, f := range futures {
		if errors.Is(f.err, ErrCanceled) {
			canceled = cmp.Or(canceled, f.err)
		} else if f.err != nil {
			f.markSeen()
			failures = append(failures, f.err)
		}
	}
	switch {
	case len(failures) == 1:
		all.settle(nil, failures[0])
	case len(failures) > 1:
		all.settle(nil, errors.Join(failures...))
	case canceled != nil:
		all.SetError(canceled)
	case !all.Done():
		results := make([]T, len(futures))
		var borrowed loans
		for i, f := range futures {
			results[i] = f.value
			if one := f.takeLoan(); one != nil {
				borrowed = append(borrowed, one)
			}
		}
		if borrowed == nil {
			all.SetResult(results)
		} else {
			all.lend(results, borrowed)
		}
	}
}

// First returns a Future with the outcome of whichever of futures is done first,
// be it a result or an error. The others are then cancelled.
func First[T any](owner Owner, futures ...*Future[T]) *Future[T] {
	first, futures := NewFuture[T](owner), slices.Clone(futures)
	for _, f := range futures {
		follow(first, f, func() { first.takeOver(f) })
	}
	cancelWhenDone(first, futures)
	if len(futures) == 0 {
		first.SetError(errors.New("there is no first of no Futures; give First at least one"))
	}
	return first
}

// WithTimeout returns a Future with the outcome of f. If f is not done within
// timeout, it is cancelled and the error is [ErrTimeout].
func WithTimeout[T any](owner Owner, timeout time.Duration, f *Future[T]) *Future[T] {
	bounded := First(owner, f)
	CallLater(bounded, timeout, func() {
		if !f.Done() {
			bounded.SetError(ErrTimeout)
		}
	})
	return bounded
}

// Shield returns a Future with the outcome of f, whose cancellation leaves f
// alone. It is how several owners wait for one Future, each for as long as it
// likes: one that leaves is forgotten.
func Shield[T any](owner Owner, f *Future[T]) *Future[T] {
	shield := NewFuture[T](owner)
	follow(shield, f, func() { shield.settle(f.Result()) })
	return shield
}

// takeOver gives a pending Future the outcome of one that is done.
func (f *Future[T]) takeOver(done *Future[T]) {
	if borrowed := done.takeLoan(); borrowed != nil {
		f.lend(done.value, borrowed)
	} else {
		f.settle(done.Result())
	}
}

func cancelWhenDone[T any](owner Owner, futures []*Future[T]) {
	whenEnded(owner, func() {
		for _, f := range slices.Backward(futures) { // each item returns to the front of its queue
			f.Cancel()
		}
	})
}

// follow has the loop call done when f is, unless owner ends first.
func follow[T any](owner Owner, f *Future[T], done func()) {
	w := &follower[T]{owner: owner, future: f, done: done}
	w.waiter.task = w
	if owner.owned().add(&w.link, w) {
		f.addWaiter(&w.waiter)
	}
}

type follower[T any] struct {
	link   link
	waiter waiter
	owner  Owner
	future *Future[T]
	done   func()
}

func (w *follower[T]) ownerEnded(bool)     { w.waiter.leave() }
func (w *follower[T]) blame() (Owner, any) { return w.owner, w.done }

func (w *follower[T]) run() {
	if w.owner.owned().ended {
		w.future.abandon()
	} else {
		w.done()
	}
}
