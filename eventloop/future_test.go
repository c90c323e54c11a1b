//go:build linux

package eventloop_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A modelFuture is what a Future should be, beside the real one.
type modelFuture struct {
	real     *eventloop.Future[int]
	children []*modelFuture
	value    int
	err      error // ErrPending until it is done

	added, called []int
}

func (m *modelFuture) complete(value int, err error) {
	if errors.Is(m.err, eventloop.ErrPending) {
		m.value, m.err = value, err
		for _, child := range m.children {
			child.complete(0, eventloop.ErrCanceled)
		}
	}
}

func TestATreeOfFuturesFollowsItsModel(t *testing.T) {
	eachSeed(t, 50, func(t *testing.T, random *rand.Rand) {
		st, running := newStepper(t), false
		run := func(loop func()) { running = true; loop(); running = false }
		var models []*modelFuture
		grow := func(owner eventloop.Owner) *modelFuture {
			m := &modelFuture{real: eventloop.NewFuture[int](owner), err: eventloop.ErrPending}
			models = append(models, m)
			return m
		}
		grow(st.loop)
		for step := range 400 {
			m := models[len(models)-1-random.IntN(min(len(models), 8))]
			switch random.IntN(12) {
			case 0:
				grow(st.loop)
			case 1, 2:
				child := grow(m.real)
				if m.children = append(m.children, child); m.real.Done() {
					child.complete(0, eventloop.ErrCanceled)
				}
			case 3:
				m.real.SetResult(step)
				m.complete(step, nil)
			case 4:
				m.real.SetError(errBoom)
				m.complete(0, errBoom)
			case 5:
				m.real.Cancel()
				m.complete(0, eventloop.ErrCanceled)
			case 6:
				run(st.turn)
			case 7:
				eventloop.Shield(st.loop, m.real).Cancel()
			default:
				m.added = append(m.added, step)
				m.real.AddDoneCallback(func(value int, err error) {
					m.called = append(m.called, step)
					if !running || value != m.value || !errors.Is(err, m.err) {
						t.Errorf("callback %d got %d, %v, want %d, %v; in a turn: %t", step, value, err, m.value, m.err, running)
					}
				})
			}
			wantFailure(t, m.real, m.err)
		}

		for _, m := range models {
			m.complete(0, eventloop.ErrCanceled)
		}
		run(st.loop.Close)
		for _, m := range models {
			wantFailure(t, m.real, m.err)
			wantEqual(t, m.called, m.added)
		}
	})
}

func TestAnErrorThatNobodyLookedAtIsReported(t *testing.T) {
	t.Run("when its owner ends", func(t *testing.T) {
		st := newStepper(t)
		owner := st.owner()
		eventloop.NewFuture[int](owner).SetError(errBoom)
		owner.Cancel()
		wantIs(t, st.takeReport(), errBoom)
	})
	t.Run("when it is collected", func(t *testing.T) {
		st := newStepper(t)
		eventloop.NewFuture[int](st.loop).SetError(errBoom)
		st.runUntil("there is a report", func() bool { runtime.GC(); return len(st.reports) > 0 })
		wantIs(t, st.takeReport(), errBoom)
	})
	t.Run("when its coroutine ended its own owner", func(t *testing.T) {
		st := newStepper(t)
		owner := st.owner()
		eventloop.Go(owner, func(*eventloop.Coroutine) (int, error) { defer owner.Cancel(); return 0, errBoom })
		wantIs(t, st.takeReport(), errBoom)
	})
	t.Run("when what waited for it was cancelled in the same turn", func(t *testing.T) {
		st := newStepper(t)
		owner := st.owner()
		f := eventloop.NewFuture[int](owner)
		eventloop.WithTimeout(owner, time.Hour, f)
		f.SetError(errBoom)
		owner.Cancel()
		wantIs(t, st.takeReport(), errBoom)
	})
	t.Run("when it lost a race", func(t *testing.T) {
		st := newStepper(t)
		winner, loser := st.owner(), st.owner()
		eventloop.First(st.loop, winner, loser)
		winner.SetResult(1)
		loser.SetError(errBoom)
		st.settle()
		st.loop.Close()
		wantEqual(t, len(st.reports), 1)
		st.reports = nil
	})
}

func TestAnErrorThatWasLookedAtIsNotReported(t *testing.T) {
	for name, look := range map[string]func(*stepper, *eventloop.Future[int]){
		"Result":   func(_ *stepper, f *eventloop.Future[int]) { f.Result() },
		"callback": func(_ *stepper, f *eventloop.Future[int]) { f.AddDoneCallback(func(int, error) {}) },
		"Await":    func(st *stepper, f *eventloop.Future[int]) { st.spawn(func(co *eventloop.Coroutine) { f.Await(co) }) },
	} {
		t.Run(name, func(t *testing.T) {
			st := newStepper(t)
			f := st.owner()
			f.SetError(errBoom)
			look(st, f)
			st.loop.Close()
			wantEqual(t, st.reports, nil)
		})
	}
}

func TestAllGivesResultsInTheOrderAsked(t *testing.T) {
	eachSeed(t, 20, func(t *testing.T, random *rand.Rand) {
		st := newStepper(t)
		futures, want := make([]*eventloop.Future[int], random.IntN(8)), []int{}
		for i := range futures {
			futures[i], want = st.owner(), append(want, i)
		}
		all := eventloop.All(st.loop, futures...)
		for _, i := range random.Perm(len(futures)) {
			wantFailure(t, all, eventloop.ErrPending)
			futures[i].SetResult(i)
			st.settle()
		}
		wantResult(t, all, want)
	})
}

func TestAllFailsWithEveryErrorSoFarAndCancelsTheRest(t *testing.T) {
	st, another := newStepper(t), errors.New("another")
	a, b, rest := st.owner(), st.owner(), st.owner()
	all := eventloop.All(st.loop, rest, a, b)
	a.SetError(errBoom)
	b.SetError(another)
	st.settle()
	wantFailure(t, all, errBoom)
	wantFailure(t, all, another)
	wantFailure(t, rest, eventloop.ErrCanceled)
}

func TestAllKeepsWhatACancellationSays(t *testing.T) {
	st, stopped := newStepper(t), fmt.Errorf("the query was stopped: %w", eventloop.ErrCanceled)
	f := st.owner()
	all := eventloop.All(st.loop, f)
	f.SetError(stopped)
	st.settle()
	wantFailure(t, all, stopped)
}

func TestFirstTakesTheEarliestAndCancelsTheRest(t *testing.T) {
	st := newStepper(t)
	a, b, rest := st.owner(), st.owner(), st.owner()
	first := eventloop.First(st.loop, rest, a, b)
	b.SetResult(2)
	a.SetResult(1)
	st.settle()
	wantResult(t, first, 2)
	wantFailure(t, rest, eventloop.ErrCanceled)

	if _, err := eventloop.First[int](st.loop).Result(); err == nil || errors.Is(err, eventloop.ErrPending) {
		t.Errorf("First of nothing gave %v", err)
	}
}

func TestCancellingACombinationCancelsItsPartsUnlessTheyAreShielded(t *testing.T) {
	st := newStepper(t)
	owner, a, b, c, shielded := st.owner(), st.owner(), st.owner(), st.owner(), st.owner()
	eventloop.All(owner, a, eventloop.Shield(owner, shielded))
	eventloop.First(owner, b)
	eventloop.WithTimeout(owner, time.Hour, c)
	owner.Cancel()
	for _, part := range []*eventloop.Future[int]{a, b, c} {
		wantFailure(t, part, eventloop.ErrCanceled)
	}
	wantFailure(t, shielded, eventloop.ErrPending)
}

func TestWithTimeoutCancelsWhatIsLateAndKeepsWhatIsJustInTime(t *testing.T) {
	st := newStepper(t)
	late, justInTime := st.owner(), st.owner()
	timedOut, kept := eventloop.WithTimeout(st.loop, 0, late), eventloop.WithTimeout(st.loop, 0, justInTime)
	eventloop.CallSoon(st.loop, func() { justInTime.SetResult(1) })
	st.settle()
	wantFailure(t, timedOut, eventloop.ErrTimeout)
	wantFailure(t, late, eventloop.ErrCanceled)
	wantResult(t, kept, 1)
}

func TestWaitersThatLeaveALongLivedFutureAreForgotten(t *testing.T) {
	st := newStepper(t)
	news := st.owner()
	stayed := eventloop.Shield(st.loop, news)
	wantNoGrowth(t, func() {
		st.spawn(func(co *eventloop.Coroutine) { news.Await(co) }).Cancel()
		eventloop.WithTimeout(st.loop, 0, eventloop.Shield(st.loop, news)).AddDoneCallback(func(int, error) {})
	})
	news.SetResult(1)
	st.settle()
	wantResult(t, stayed, 1)
}
