//go:build linux

package eventloop_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestTimersRunInOrderNeverEarlyAndNotOnceCancelled(t *testing.T) {
	eachSeed(t, 20, func(t *testing.T, random *rand.Rand) {
		st, start := newStepper(t), time.Now()
		owners := []*eventloop.Future[int]{st.owner(), st.owner(), st.owner(), st.owner()}
		const count = 300
		var (
			timers   [count]*eventloop.Timer
			due      [count]time.Time
			ran      []int
			canceled [count]bool
		)
		cancel := func(i int) {
			timers[i].Cancel()
			canceled[i] = !slices.Contains(ran, i)
		}
		for i := range count {
			due[i] = start.Add(time.Duration(random.IntN(12)-2) * time.Millisecond) // many ties, and some in the past
			timers[i] = eventloop.CallAt(owners[i%len(owners)], due[i], func() {
				if early := time.Until(due[i]); early > 0 {
					t.Errorf("timer %d ran %v early", i, early)
				}
				ran = append(ran, i)
				if random.IntN(4) == 0 {
					cancel(random.IntN(count))
				}
			})
		}
		for range count / 5 {
			cancel(random.IntN(count))
		}
		owners[0].Cancel()
		eventloop.CallAt(st.loop, start.Add(10*time.Millisecond), st.loop.Stop)
		st.loop.Run()

		var want []int
		for i := range count {
			if !canceled[i] && i%len(owners) != 0 {
				want = append(want, i)
			}
		}
		slices.SortStableFunc(want, func(a, b int) int { return due[a].Compare(due[b]) })
		wantEqual(t, ran, want)
	})
}

func TestCallSoonRunsInOrderUnlessCancelledOrOrphaned(t *testing.T) {
	st := newStepper(t)
	owner := st.owner()
	var ran []string
	note := func(name string) func() { return func() { ran = append(ran, name) } }

	eventloop.CallSoon(st.loop, func() { eventloop.CallSoon(st.loop, note("nested")); owner.Cancel() })
	eventloop.CallSoon(st.loop, note("first"))
	eventloop.CallSoon(st.loop, note("cancelled")).Cancel()
	eventloop.CallSoon(owner, note("orphaned"))
	eventloop.CallLater(owner, 0, note("orphaned when due"))
	eventloop.CallSoon(st.loop, note("second"))
	eventloop.CallLater(st.loop, math.MaxInt64, note("never"))
	wantEqual(t, ran, nil)
	st.settle()
	wantEqual(t, ran, []string{"first", "second", "nested"})
}

func TestADelayCountsFromTheCallNotFromTheStartOfTheTurn(t *testing.T) {
	const delay = 20 * time.Millisecond
	slept, err := eventloop.RunSync(newStepper(t).loop, func(co *eventloop.Coroutine) (time.Duration, error) {
		time.Sleep(delay)
		began := co.Loop().Now()
		_, err := eventloop.Sleep(co, delay).Await(co)
		return time.Since(began), err
	})
	if err != nil || slept < delay {
		t.Errorf("slept %v of %v: %v", slept, delay, err)
	}
}

func TestCallEverySkipsTheTicksThatItMissed(t *testing.T) {
	const interval = 5 * time.Millisecond
	st, start := newStepper(t), time.Now()
	var ticks []time.Duration
	var periodic *eventloop.Timer
	periodic = eventloop.CallEvery(st.loop, interval, func() {
		switch ticks = append(ticks, time.Since(start)); len(ticks) {
		case 1:
			time.Sleep(10 * interval)
		case 5:
			periodic.Cancel()
			eventloop.CallLater(st.loop, 3*interval, st.loop.Stop)
		}
	})
	st.loop.Run()

	wantEqual(t, len(ticks), 5)
	for i, earliest := range []time.Duration{interval, 12 * interval, 13 * interval, 14 * interval, 15 * interval} {
		if ticks[i] < earliest {
			t.Errorf("the ticks came at %v; number %d is before %v", ticks, i+1, earliest)
		}
	}
}

func TestCallEveryOutlivesAPanicButNotItsOwner(t *testing.T) {
	st := newStepper(t)
	owner, owned, ticks := st.owner(), 0, 0
	eventloop.CallEvery(owner, time.Millisecond, func() { owned++; owner.Cancel() })
	eventloop.CallEvery(st.loop, time.Millisecond, func() {
		if ticks++; ticks == 1 {
			panic("once")
		}
	})
	st.runUntil("five ticks have come", func() bool { return ticks >= 5 })
	wantPanicError(t, st.takeReport())
	wantEqual(t, owned, 1)
}

func TestCancelledTimersLeaveNothingBehind(t *testing.T) {
	st := newStepper(t)
	wantNoGrowth(t, func() { eventloop.Sleep(st.loop, time.Hour).Cancel() })
}
