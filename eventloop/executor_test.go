//go:build linux

package eventloop_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAnExecutorRunsNoMoreThanItsWorkersAndTheRestInOrder(t *testing.T) {
	st, executor := newStepper(t), eventloop.NewExecutor(2)
	started, finish := make(chan int, 5), make(chan struct{})
	var jobs []*eventloop.Future[int]
	for i := range 5 {
		jobs = append(jobs, eventloop.RunInExecutor(st.loop, executor, func(context.Context) (int, error) {
			started <- i
			<-finish
			return i, nil
		}))
	}
	wantEqual(t, looptest.Receive(t, started)+looptest.Receive(t, started), 0+1)
	for next := 2; next < 5; next++ {
		st.settle()
		wantEqual(t, len(started), 0)
		finish <- struct{}{}
		wantEqual(t, looptest.Receive(t, started), next)
	}
	close(finish)
	all := eventloop.All(st.loop, jobs...)
	st.runUntil("the jobs are done", all.Done)
	wantResult(t, all, []int{0, 1, 2, 3, 4})
}

func TestAJobsContextEndsWithItsOwnerAndAQueuedJobNeverRuns(t *testing.T) {
	st, executor := newStepper(t), eventloop.NewExecutor(1)
	owner, started := st.owner(), make(chan struct{})
	eventloop.RunInExecutor(owner, executor, func(ctx context.Context) (int, error) {
		close(started)
		<-ctx.Done()
		return 0, ctx.Err()
	})
	looptest.Receive(t, started)
	unwanted := func(context.Context) (int, error) { t.Error("a cancelled job ran"); return 0, nil }
	wantNoGrowth(t, func() { eventloop.RunInExecutor(st.loop, executor, unwanted).Cancel() })
	eventloop.RunInExecutor(owner, executor, unwanted)
	owner.Cancel()

	next := eventloop.RunInExecutor(st.loop, executor, func(context.Context) (int, error) { return 1, nil })
	st.runUntil("the worker is free", next.Done)
	wantResult(t, next, 1)
}

func TestAJobThatEndsBadlyFailsItsFutureAndFreesItsWorker(t *testing.T) {
	st, executor := newStepper(t), eventloop.NewExecutor(1)
	outcome := func(job func() error) error {
		f := eventloop.RunInExecutor(st.loop, executor, func(context.Context) (int, error) { return 0, job() })
		st.runUntil("the job is done", f.Done)
		_, err := f.Result()
		return err
	}
	panicked := wantPanicError(t, outcome(func() error { panic("boom") }))
	wantIs(t, st.takeReport(), panicked)
	if err := outcome(func() error { runtime.Goexit(); return nil }); err == nil || errors.Is(err, eventloop.ErrPending) {
		t.Errorf("a job that exited gave %v", err)
	}
	wantIs(t, outcome(func() error { return errBoom }), errBoom)
}
