//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A workload returns a function that starts one round: it makes r.pending
// operations pending, each of which ends in r.count, and has r.next called after them.
// asyncio_primitives.py has the same ones, under the same names.
type workload struct {
	name    string
	prepare func(r *run) (round func())
}

var workloads = []workload{
	{"CallSoon", callSoon},
	{"Post", post},
	{"PostFromThread", postFromThread},
	{"Timer", timer},
	{"Future", future},
	{"Await", await},
}

func callSoon(r *run) func() {
	return func() {
		for range r.pending {
			eventloop.CallSoon(r.loop, r.count)
		}
		eventloop.CallSoon(r.loop, r.next)
	}
}

// post posts from the loop itself, so that exactly r.pending calls wait.
func post(r *run) func() {
	return func() {
		for range r.pending {
			r.loop.Post(r.count)
		}
		r.loop.Post(r.next)
	}
}

// postFromThread adds the cost of two threads waking each other. The loop runs calls as they come.
func postFromThread(r *run) func() {
	round, asked := post(r), make(chan struct{}, 1)
	go func() {
		for range asked {
			round()
		}
	}()
	eventloop.NewFuture[struct{}](r.loop).AddDoneCallback(func(struct{}, error) { close(asked) })
	return func() { asked <- struct{}{} }
}

// timer sets timers in random order. They are due already, so that the loop never sleeps.
func timer(r *run) func() {
	delays := make([]time.Duration, r.pending)
	for i := range delays {
		delays[i] = -rand.N(time.Second)
	}
	return func() {
		for _, delay := range delays {
			eventloop.CallLater(r.loop, delay, r.count)
		}
		eventloop.CallLater(r.loop, 0, r.next)
	}
}

// future makes Futures, adds a callback to each, and then completes them.
func future(r *run) func() {
	futures := make([]*eventloop.Future[int], r.pending)
	done := func(int, error) { r.counted++ }
	return func() {
		for i := range futures {
			futures[i] = eventloop.NewFuture[int](r.loop)
			futures[i].AddDoneCallback(done)
		}
		for i, f := range futures {
			f.SetResult(i)
		}
		eventloop.CallSoon(r.loop, r.next)
	}
}

// await wakes coroutines, each of which then makes a new Future and awaits it.
func await(r *run) func() {
	futures := make([]*eventloop.Future[int], r.pending)
	for i := range futures {
		eventloop.Go(r.loop, func(co *eventloop.Coroutine) (struct{}, error) {
			for {
				futures[i] = eventloop.NewFuture[int](co)
				if _, err := futures[i].Await(co); err != nil {
					return struct{}{}, err
				}
				r.counted++
			}
		})
	}
	return func() {
		for i, f := range futures {
			f.SetResult(i)
		}
		eventloop.CallSoon(r.loop, r.next)
	}
}

type run struct {
	loop        *eventloop.Loop
	pending     int
	counted     int
	count, next func()
}

// measure returns the process's CPU time for one operation, in nanoseconds, the
// collector's included. A first round, which grows the queues, is not timed.
func (w workload) measure(pending, rounds int) (float64, error) {
	loop, err := eventloop.New(eventloop.Options{Blocked: func(string) {}, Report: func(error) {}}) // a round of a million is a slow callback
	if err != nil {
		return 0, err
	}
	defer loop.Close()

	r := &run{loop: loop, pending: pending}
	r.count = func() { r.counted++ }
	round := w.prepare(r)
	var began, took time.Duration
	finished := -1
	r.next = func() {
		switch finished++; finished {
		case 1:
			began = cpuTime()
		case 1 + rounds:
			took = cpuTime() - began
			loop.Stop()
			return
		}
		round()
	}
	eventloop.CallSoon(loop, r.next)
	loop.Run()

	if want := (1 + rounds) * pending; r.counted != want {
		return 0, fmt.Errorf("%s finished %d operations of %d", w.name, r.counted, want)
	}
	return float64(took) / float64(rounds*pending), nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
