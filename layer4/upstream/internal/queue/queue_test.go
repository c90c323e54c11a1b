//go:build linux

package queue

import (
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAWaiterOnAStuckLoopHoldsUpNobodyAndKeepsItsPlace(t *testing.T) {
	stuck, working := looptest.Start(t), looptest.Start(t)
	blocked, release := make(chan struct{}), make(chan struct{}, 1)
	defer close(release)
	stuck.Post(func() { close(blocked); <-release })
	looptest.Receive(t, blocked)

	q, room, served := new(Queue), make(chan struct{}, 1), make(chan int, 3)
	for i, loop := range []*eventloop.Loop{stuck, working, working} {
		w := &Waiter{Arrived: time.Duration(i), Interval: 10 * time.Millisecond, Loop: loop}
		w.Call = func() {
			select {
			case <-room:
				q.Remove(w)
				served <- i
			default:
			}
		}
		q.Put(w, false)
	}
	expectServed := func(want int) {
		t.Helper()
		room <- struct{}{}
		if got := looptest.Receive(t, served); got != want {
			t.Fatalf("waiter %d was served, want %d", got, want)
		}
	}
	expectServed(1)
	if n := q.Len(); n != 2 {
		t.Errorf("%d are waiting, want 2", n)
	}
	release <- struct{}{}
	looptest.Do(t, stuck, func() {})
	looptest.Do(t, working, func() {})
	expectServed(0)
	expectServed(2)
}
