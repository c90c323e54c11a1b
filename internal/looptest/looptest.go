// Package looptest has what tests of code on an event loop share.
package looptest

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Patience is how long a test waits for what should happen at once. It allows for a machine under heavy load.
const Patience = 20 * time.Second

// Start runs a loop until the test ends. Whatever the loop reports fails the
// test, except a slow callback, which a busy machine can cause.
func Start(t testing.TB) *eventloop.Loop {
	t.Helper()
	return StartWith(t, eventloop.Options{})
}

// StartWith is Start with options. With a Report of its own, the test judges the reports.
func StartWith(t testing.TB, options eventloop.Options) *eventloop.Loop {
	t.Helper()
	loop, _ := StartStoppable(t, options)
	return loop
}

// StartStoppable is StartWith, and also returns a function that stops and closes the loop early.
func StartStoppable(t testing.TB, options eventloop.Options) (loop *eventloop.Loop, stop func()) {
	t.Helper()
	if options.Report == nil {
		options.Report = withoutSlowCallbacks(func(err error) {
			if panicked, ok := errors.AsType[*eventloop.PanicError](err); ok {
				t.Logf("%s", panicked.Stack)
			}
			t.Errorf("the loop reported: %v", err)
		})
	}
	loop, err := eventloop.New(options)
	if err != nil {
		t.Fatal(err)
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		loop.Run()
		loop.Close()
	}()
	stop = sync.OnceFunc(func() {
		loop.Stop()
		Receive(t, closed)
	})
	t.Cleanup(stop)
	return loop, stop
}

// StartReporting is Start for a test that expects reports. It gets the first thousand, without slow callbacks.
func StartReporting(t testing.TB) (*eventloop.Loop, <-chan error) {
	t.Helper()
	reports := make(chan error, 1000)
	return StartWith(t, eventloop.Options{Report: withoutSlowCallbacks(func(err error) {
		select {
		case reports <- err:
		default:
		}
	})}), reports
}

func withoutSlowCallbacks(report func(error)) func(error) {
	return func(err error) {
		if _, slow := errors.AsType[*eventloop.SlowCallbackError](err); !slow {
			report(err)
		}
	}
}

// Do runs f on the loop and waits for it. Like any code on the loop, f must not call t.Fatal.
func Do(t testing.TB, loop *eventloop.Loop, f func()) {
	t.Helper()
	done := make(chan struct{})
	if !loop.Post(func() { defer close(done); f() }) {
		t.Fatal("the loop is closed")
	}
	Receive(t, done)
}

// Get is Do for a function with a result.
func Get[T any](t testing.TB, loop *eventloop.Loop, f func() T) (result T) {
	t.Helper()
	Do(t, loop, func() { result = f() })
	return result
}

// Await calls start on the loop, and waits for the outcome of its Future.
func Await[T any](t testing.TB, loop *eventloop.Loop, start func() *eventloop.Future[T]) (value T, err error) {
	t.Helper()
	done := make(chan struct{})
	Do(t, loop, func() {
		start().AddDoneCallback(func(v T, e error) {
			value, err = v, e
			close(done)
		})
	})
	Receive(t, done)
	return value, err
}

// Receive waits for a value from a channel.
func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("nothing came from a %T in %v", from, Patience)
	}
	return value
}

// Eventually waits until condition holds. What completes "waiting until ...".
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 100 * time.Microsecond; !condition(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Descriptors counts the process's open descriptors of a kind: "socket", "pipe", or "" for all.
func Descriptors(t testing.TB, kind string) (count int) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil && strings.HasPrefix(target, kind) {
			count++
		}
	}
	return count
}
