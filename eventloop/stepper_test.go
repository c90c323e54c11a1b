//go:build linux

package eventloop_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

var errBoom = errors.New("boom")

// A stepper is a loop that runs only when its test says so, on the test's goroutine.
type stepper struct {
	t       *testing.T
	loop    *eventloop.Loop
	reports []error
	slow    []*eventloop.SlowCallbackError
}

func newStepper(t *testing.T) *stepper {
	t.Helper()
	st := &stepper{t: t}
	var err error
	st.loop, err = eventloop.New(eventloop.Options{Report: func(err error) {
		if slow, ok := errors.AsType[*eventloop.SlowCallbackError](err); ok {
			st.slow = append(st.slow, slow)
		} else {
			st.reports = append(st.reports, err)
		}
	}})
	succeed(t, err)
	t.Cleanup(func() {
		st.loop.Close()
		if len(st.reports) > 0 {
			t.Errorf("the loop reported: %v", st.reports)
		}
	})
	return st
}

// turn runs the callbacks that are queued now.
func (st *stepper) turn() {
	eventloop.CallSoon(st.loop, st.loop.Stop)
	st.loop.Run()
}

// settle runs more turns than any chain of callbacks in these tests needs.
func (st *stepper) settle() {
	for range 10 {
		st.turn()
	}
}

func (st *stepper) runUntil(what string, condition func() bool) {
	st.t.Helper()
	looptest.Eventually(st.t, what, func() bool { st.settle(); return condition() })
}

// owner returns an Owner that ends on Cancel.
func (st *stepper) owner() *eventloop.Future[int] { return eventloop.NewFuture[int](st.loop) }

// spawn starts a coroutine that has no result, and runs it up to its first wait.
func (st *stepper) spawn(body func(*eventloop.Coroutine)) *eventloop.Future[int] {
	f := eventloop.Go(st.loop, func(co *eventloop.Coroutine) (int, error) { body(co); return 0, nil })
	st.turn()
	return f
}

// takeReport wants exactly one report since the last.
func (st *stepper) takeReport() error {
	st.t.Helper()
	st.settle()
	if len(st.reports) != 1 {
		st.t.Fatalf("got the reports %v, want one", st.reports)
	}
	report := st.reports[0]
	st.reports = nil
	return report
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func wantResult[T any](t *testing.T, f *eventloop.Future[T], want T) {
	t.Helper()
	got, err := f.Result()
	succeed(t, err)
	wantEqual(t, got, want)
}

func wantFailure[T any](t *testing.T, f *eventloop.Future[T], want error) {
	t.Helper()
	_, err := f.Result()
	wantIs(t, err, want)
}

func wantIs(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func wantPanicError(t *testing.T, err error) *eventloop.PanicError {
	t.Helper()
	panicked, ok := errors.AsType[*eventloop.PanicError](err)
	if !ok {
		t.Fatalf("got the error %v, want a panic", err)
	}
	return panicked
}

// wantNoGrowth repeats step, which must leave less than a word behind each time.
func wantNoGrowth(t *testing.T, step func()) {
	t.Helper()
	const steps = 20_000
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := live()
	for range steps {
		step()
	}
	if grown := live() - before; grown >= 8*steps {
		t.Errorf("the heap grew by %d bytes in %d steps", grown, steps)
	}
	runtime.KeepAlive(step)
}

func eachSeed(t *testing.T, seeds uint64, test func(*testing.T, *rand.Rand)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}
