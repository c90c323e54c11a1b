//go:build linux

package eventloop_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestACoroutineStartsLaterAndReturnsWhatItAwaited(t *testing.T) {
	st := newStepper(t)
	input, started := st.owner(), false
	output := eventloop.Go(st.loop, func(co *eventloop.Coroutine) (int, error) {
		started = true
		return input.Await(co)
	})
	wantEqual(t, started, false)
	st.settle()
	wantFailure(t, output, eventloop.ErrPending)
	input.SetResult(7)
	st.settle()
	wantResult(t, output, 7)
}

func TestCancellingACoroutineRunsItsDeferredCallsAndLeavesNoGoroutine(t *testing.T) {
	for name, cancel := range map[string]func(st *stepper, coroutine, awaited *eventloop.Future[int]){
		"while it waits":      func(_ *stepper, coroutine, _ *eventloop.Future[int]) { coroutine.Cancel() },
		"just after it wakes": func(_ *stepper, coroutine, awaited *eventloop.Future[int]) { awaited.SetResult(1); coroutine.Cancel() },
		"by closing the loop": func(st *stepper, _, _ *eventloop.Future[int]) { st.loop.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			st := newStepper(t)
			awaited := st.owner()
			var steps []string
			coroutine := st.spawn(func(co *eventloop.Coroutine) {
				defer func() { steps = append(steps, "outer") }()
				defer eventloop.Sleep(co, time.Hour).Await(co)
				eventloop.Go(co, func(co *eventloop.Coroutine) (struct{}, error) {
					defer func() { steps = append(steps, "inner") }()
					return eventloop.Sleep(co, time.Hour).Await(co)
				})
				awaited.Await(co)
				steps = append(steps, "went on")
			})
			st.settle()
			cancel(st, coroutine, awaited)
			st.loop.Close()
			wantFailure(t, coroutine, eventloop.ErrCanceled)
			wantEqual(t, len(steps), 2)

			stacks := make([]byte, 1<<20)
			if strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "iter.Pull") {
				t.Error("a coroutine's goroutine is left")
			}
		})
	}
}

func TestACoroutineThatIsCancelledBeforeItStartsNeverDoes(t *testing.T) {
	st := newStepper(t)
	body := func(*eventloop.Coroutine) (int, error) { t.Error("it started"); return 0, nil }
	cancelled := eventloop.Go(st.loop, body)
	cancelled.Cancel()
	wantFailure(t, eventloop.Go(cancelled, body), eventloop.ErrCanceled)
	st.settle()
}

func TestACoroutineThatEndsItsOwnerCanReturnButNotWait(t *testing.T) {
	st := newStepper(t)
	a, b := st.owner(), st.owner()
	returns := eventloop.Go(a, func(*eventloop.Coroutine) (int, error) { a.Cancel(); return 1, nil })
	waits := eventloop.Go(b, func(co *eventloop.Coroutine) (int, error) { b.Cancel(); return st.owner().Await(co) })
	st.settle()
	wantResult(t, returns, 1)
	wantFailure(t, waits, eventloop.ErrCanceled)
}

func TestAnErrorIsReportedIfItsWaiterIsCancelledBeforeItWakes(t *testing.T) {
	st := newStepper(t)
	owner, failure := st.owner(), errors.New("disk full")
	awaited := eventloop.NewFuture[int](owner)
	eventloop.Go(owner, awaited.Await)
	st.settle()
	awaited.SetError(failure)
	owner.Cancel()
	st.settle()
	wantIs(t, st.takeReport(), failure)
}

func TestAClientThatCutsAReadShortCausesNoReport(t *testing.T) {
	loop := looptest.Start(t) // which fails the test at a report
	for _, timed := range []bool{false, true} {
		w, reading, unwound := overTCP.accepted(t, loop), make(chan struct{}), make(chan struct{})
		w.do(func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) ([]byte, error) {
				defer close(unwound)
				line := s.ReadUntil(co, "\n", 100)
				if timed {
					line = eventloop.WithTimeout(co, time.Hour, line)
				}
				close(reading)
				return line.Await(co)
			})
		})
		looptest.Receive(t, reading)
		w.reset()
		looptest.Receive(t, unwound)
		w.expectCause(eventloop.CauseReset)
	}
}

func explode(*eventloop.Coroutine) (int, error) { panic("boom") }

func TestAnAwaitedCoroutinesPanicIsItsErrorWithItsOwnStack(t *testing.T) {
	st := newStepper(t)
	caught, err := eventloop.RunSync(st.loop, func(co *eventloop.Coroutine) ([]error, error) {
		_, err := eventloop.Go(co, explode).Await(co)
		return []error{err}, nil
	})
	succeed(t, err)
	if stack := string(wantPanicError(t, caught[0]).Stack); !strings.Contains(stack, "explode") {
		t.Errorf("the stack does not show the function:\n%s", stack)
	}
	wantIs(t, st.takeReport(), caught[0])
}

func TestAPanicThatNobodyAwaitsCostsTheStream(t *testing.T) {
	for name, start := range map[string]func(*eventloop.Stream){
		"coroutine":        func(s *eventloop.Stream) { eventloop.Go(s, explode) },
		"within a timeout": func(s *eventloop.Stream) { eventloop.WithTimeout(s, time.Hour, eventloop.Go(s, explode)) },
		"among all":        func(s *eventloop.Stream) { eventloop.All(s, eventloop.Go(s, explode), eventloop.NewFuture[int](s)) },
		"passed up": func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) (int, error) { return eventloop.Go(co, explode).Await(co) })
		},
		"executor": func(s *eventloop.Stream) {
			eventloop.RunInExecutor(s, nil, func(context.Context) (int, error) { panic("boom") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			loop, reports := looptest.StartReporting(t)
			w, bystander := overTCP.accepted(t, loop), overTCP.accepted(t, loop).echo()
			w.do(start)
			w.expectCut()
			w.expectCause(eventloop.CausePanic)
			wantPanicError(t, looptest.Receive(t, reports))
			bystander.roundTrip()
			wantEqual(t, len(reports), 0)
		})
	}
}

func TestMisuseOfACoroutineIsAPanicNotADeadlock(t *testing.T) {
	for advice, misuse := range map[string]func(*eventloop.Coroutine){
		"the coroutine that calls it": func(co *eventloop.Coroutine) {
			never := eventloop.NewFuture[int](co)
			eventloop.CallSoon(co, func() { never.Await(co) })
			never.Await(co)
		},
		"Await needs a coroutine": func(co *eventloop.Coroutine) { eventloop.Sleep(co, 0).Await(nil) },
		"use Go and Await":        func(co *eventloop.Coroutine) { eventloop.RunSync(co.Loop(), explode) },
	} {
		st := newStepper(t)
		st.spawn(misuse)
		if report := st.takeReport(); !strings.Contains(report.Error(), advice) {
			t.Errorf("the report %q lacks %q", report, advice)
		}
	}
}

func TestRunSyncReturnsAfterItsCoroutinesHaveUnwound(t *testing.T) {
	unwound := false
	_, err := eventloop.RunSync(newStepper(t).loop, func(co *eventloop.Coroutine) (struct{}, error) {
		eventloop.Go(co, func(co *eventloop.Coroutine) (struct{}, error) {
			defer func() { unwound = true }()
			return eventloop.Sleep(co, time.Hour).Await(co)
		})
		return eventloop.Sleep(co, 0).Await(co)
	})
	succeed(t, err)
	wantEqual(t, unwound, true)
}

func TestStopCancelsRunSyncAndTheLoopCanRunAgain(t *testing.T) {
	st, unwound := newStepper(t), false
	_, err := eventloop.RunSync(st.loop, func(co *eventloop.Coroutine) (struct{}, error) {
		defer func() { unwound = true }()
		go st.loop.Stop()
		return eventloop.Sleep(co, time.Hour).Await(co)
	})
	wantIs(t, err, eventloop.ErrCanceled)
	wantEqual(t, unwound, true)

	_, err = eventloop.RunSync(st.loop, func(co *eventloop.Coroutine) (int, error) {
		eventloop.Sleep(co, time.Millisecond).Await(co)
		return 0, errBoom
	})
	wantIs(t, err, errBoom)
}
