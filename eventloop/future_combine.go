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
		all.source = cmp.Or(all.source, f.source)
		follow(all, f, func() {
			left--
			if left == 0 || f.err != nil {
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
			failures, all.endOf = append(failures, f.err), f.endOf
		}
	}
	switch {
	case len(failures) == 1:
		all.settle(nil, failures[0])
	case len(failures) > 1:
		all.endOf = nil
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
// be it a result or an error. The others are then cancelled. For Futures of
// different types, see [Select].
func First[T any](owner Owner, futures ...*Future[T]) *Future[T] {
	first, futures := NewFuture[T](owner), slices.Clone(futures)
	whenFirst(first, futures, func(winner int) { first.takeOver(futures[winner]) })
	return first
}

// AnyFuture is a [*Future] of any type.
type AnyFuture interface {
	Owner
	Done() bool
	Cancel()

	addWaiter(*waiter)
	abandon()
	succeeded() bool
	coroutine() *Coroutine
}

func (f *Future[T]) succeeded() bool       { return f.Done() && f.err == nil }
func (f *Future[T]) coroutine() *Coroutine { return f.source }

// Select is [First] for Futures of different types. Its result is the index of the
// one that was done first, whose Result has the outcome. The others are cancelled.
func Select(owner Owner, futures ...AnyFuture) *Future[int] {
	selected, futures := NewFuture[int](owner), slices.Clone(futures)
	whenFirst(selected, futures, func(winner int) {
		f := futures[winner]
		futures[winner] = nil // so that it is not cancelled with the others
		f.abandon()
		selected.lend(winner, giveBackFunc(f.Cancel))
	})
	return selected
}

// whenFirst calls won, which must complete result, with the first of futures to be done. It then cancels them.
func whenFirst[T any, F AnyFuture](result *Future[T], futures []F, won func(winner int)) {
	// A result that is there already costs no turn. An error waits for one, in which result gets its waiter.
	ready := slices.IndexFunc(futures, F.Done)
	switch {
	case len(futures) == 0:
		result.SetError(errors.New("there is no first of no Futures; give at least one"))
	case ready >= 0 && futures[ready].succeeded() && !result.Done():
		won(ready)
	default:
		for i, f := range futures {
			result.source = cmp.Or(result.source, f.coroutine())
			follow(result, f, func() { won(i) })
		}
	}
	cancelWhenDone(result, futures)
}

// WithTimeout returns a Future with the outcome of f. If f is not done within
// timeout, it is cancelled and the error is [ErrTimeout].
func WithTimeout[T any](owner Owner, timeout time.Duration, f *Future[T]) *Future[T] {
	if f.succeeded() && f.owner.owned() == owner.owned() { // as it is for most reads, so this allocates nothing
		return f
	}
	bounded := First(owner, f)
	CallLater(bounded, timeout, func() {
		if !f.Done() {
			bounded.endOf = f.endOf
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
	follow(shield, f, func() { shield.settleAs(f) })
	return shield
}

// takeOver gives a pending Future the outcome of one that is done.
func (f *Future[T]) takeOver(done *Future[T]) {
	if borrowed := done.takeLoan(); borrowed != nil {
		f.lend(done.value, borrowed)
	} else {
		f.settleAs(done)
	}
}

func (f *Future[T]) settleAs(done *Future[T]) {
	f.endOf = done.endOf
	f.settle(done.Result())
}

func cancelWhenDone[F AnyFuture](owner Owner, futures []F) {
	whenEnded(owner, func() {
		for _, f := range slices.Backward(futures) { // each item returns to the front of its queue
			if any(f) != nil {
				f.Cancel()
			}
		}
	})
}

// follow has the loop call done when f is, unless owner ends first.
func follow(owner Owner, f AnyFuture, done func()) {
	w := &follower{owner: owner, future: f, done: done}
	w.waiter.task = w
	if owner.owned().add(&w.link, w) {
		f.addWaiter(&w.waiter)
	}
}

type follower struct {
	link   link
	waiter waiter
	owner  Owner
	future AnyFuture
	done   func()
}

func (w *follower) ownerEnded(bool)     { w.waiter.leave() }
func (w *follower) blame() (Owner, any) { return w.owner, w.done }

func (w *follower) run() {
	if w.owner.owned().ended {
		w.future.abandon()
	} else {
		w.done()
	}
}
