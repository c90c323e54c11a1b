//go:build linux

package eventloop_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestAQueueServesInOrderAndHoldsBackWhenFull(t *testing.T) {
	st, queue := newStepper(t), eventloop.NewQueue[int](1)
	first, second := queue.Get(st.loop), queue.Get(st.loop)
	for item := range 3 {
		wantFailure(t, queue.Put(st.loop, item), nil)
	}
	wantResult(t, first, 0)
	wantResult(t, second, 1)

	withdrawn, held := queue.Put(st.loop, 3), queue.Put(st.loop, 4)
	withdrawn.Cancel()
	wantFailure(t, held, eventloop.ErrPending)
	wantResult(t, queue.Get(st.loop), 2)
	wantFailure(t, held, nil)
	wantResult(t, queue.Get(st.loop), 4)
	wantEqual(t, queue.Len(), 0)

	joined := queue.Join(st.loop)
	for range 4 {
		wantFailure(t, joined, eventloop.ErrPending)
		queue.TaskDone()
	}
	wantFailure(t, joined, nil)
}

func TestItemsThatAreGivenBackKeepTheirOrder(t *testing.T) {
	st := newStepper(t)
	var queue eventloop.Queue[error]
	items := []error{nil, errBoom, eventloop.ErrTimeout}
	for _, item := range items {
		queue.Put(st.loop, item)
	}
	both := eventloop.All(st.loop, queue.Get(st.loop), queue.Get(st.loop))
	st.settle()
	both.Cancel()
	wantFailure(t, both, eventloop.ErrCanceled)
	for _, item := range items {
		wantResult(t, queue.Get(st.loop), item)
	}
}

func TestItemsReturnToTheirPlacesInWhateverOrderTheirGetsAreCancelled(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, random *rand.Rand) {
		const items = 6
		st, queue := newStepper(t), eventloop.NewQueue[int](0)
		var gets []*eventloop.Future[int]
		for item := range items {
			queue.Put(st.loop, item)
			gets = append(gets, queue.Get(st.loop))
		}
		queue.Put(st.loop, items)
		for _, i := range random.Perm(items) {
			gets[i].Cancel()
		}
		wantEqual(t, queue.Len(), items+1)
		for item := range items + 1 {
			wantResult(t, queue.Get(st.loop), item)
		}
	})
}

// takeSomehow waits in one of the ways in which a waiter can be served and then dropped.
func takeSomehow[T any](co *eventloop.Coroutine, way int, take func(eventloop.Owner) *eventloop.Future[T]) ([]T, error) {
	f := take(co)
	switch way {
	case 0:
		f = eventloop.WithTimeout(co, 0, f)
	case 1:
		f = eventloop.First(co, f, take(co))
	case 2:
		f = eventloop.WithTimeout(co, time.Hour, eventloop.First(co, take(co.Loop()), f))
	case 3:
		return eventloop.All(co, f, take(co)).Await(co)
	}
	one, err := f.Await(co)
	return []T{one}, err
}

// churn starts and cancels coroutines, and feeds them, in random order and often within one turn.
func churn(st *stepper, random *rand.Rand, feed func(), body func(co *eventloop.Coroutine, way int)) {
	everyone := st.owner()
	var started []*eventloop.Future[int]
	for range 500 {
		switch random.IntN(4) {
		case 0:
			way := random.IntN(5)
			started = append(started, eventloop.Go(everyone, func(co *eventloop.Coroutine) (int, error) { body(co, way); return 0, nil }))
		case 1:
			if len(started) > 0 {
				started[len(started)-1-random.IntN(min(len(started), 4))].Cancel()
			}
		case 2:
			feed()
		case 3:
			st.turn()
		}
	}
	everyone.Cancel()
	st.settle()
}

func TestEveryItemIsTakenExactlyOnceWhoeverIsCancelled(t *testing.T) {
	eachSeed(t, 50, func(t *testing.T, random *rand.Rand) {
		st, queue := newStepper(t), eventloop.NewQueue[int](0)
		var put, got []int
		churn(st, random, func() {
			if queue.Len() < 2 {
				queue.Put(st.loop, len(put))
				put = append(put, len(put))
			}
		}, func(co *eventloop.Coroutine, way int) {
			if items, err := takeSomehow(co, way, queue.Get); err == nil {
				got = append(got, items...)
			}
		})
		for queue.Len() > 0 {
			item, _ := queue.Get(st.loop).Result()
			got = append(got, item)
		}
		slices.Sort(got)
		wantEqual(t, got, put)
	})
}

func TestASemaphoreKeepsItsBoundAndItsPermitsWhoeverIsCancelled(t *testing.T) {
	eachSeed(t, 50, func(t *testing.T, random *rand.Rand) {
		const permits = 3
		st, semaphore, held := newStepper(t), eventloop.NewSemaphore(permits), 0
		release := func() {
			if held > 0 {
				held--
				semaphore.Release()
			}
		}
		churn(st, random, release, func(co *eventloop.Coroutine, way int) {
			if taken, err := takeSomehow(co, way, semaphore.Acquire); err == nil {
				if held += len(taken); held > permits {
					t.Errorf("%d permits are held", held)
				}
			}
		})
		for range permits - held {
			wantFailure(t, semaphore.Acquire(st.loop), nil)
		}
		wantFailure(t, semaphore.Acquire(st.loop), eventloop.ErrPending)
	})
}

func TestWaitersThatLeaveAQueueOrASemaphoreAreForgotten(t *testing.T) {
	st := newStepper(t)
	empty, full, semaphore := eventloop.NewQueue[int](1), eventloop.NewQueue[int](1), eventloop.NewSemaphore(1)
	full.Put(st.loop, 0)
	semaphore.Acquire(st.loop)
	wait := func(owner eventloop.Owner) {
		empty.Get(owner)
		full.Put(owner, 1)
		full.Join(owner)
		semaphore.Acquire(owner)
	}
	wait(st.loop) // these stay at the front
	wantNoGrowth(t, func() {
		owner := st.owner()
		wait(owner)
		owner.Cancel()
	})
}
