//go:build linux

package eventloop_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// A gate holds a loop until it is released.
type gate struct{ entered, released atomic.Bool }

func sleepUntil(g *gate) {
	for g.entered.Store(true); !g.released.Load(); {
		time.Sleep(time.Millisecond)
	}
}

//go:noinline
func spinUntil(g *gate) {
	for g.entered.Store(true); !g.released.Load(); {
		continue
	}
}

// descend calls f from deeper than a profile records.
func descend(depth int, f func()) {
	if depth == 0 {
		f()
	} else {
		descend(depth-1, f)
	}
}

func TestABlockedLoopIsReportedWithItsOwnStackWhileItIsBlocked(t *testing.T) {
	t.Parallel()
	inCallback := func(l *eventloop.Loop, f func()) { eventloop.CallSoon(l, f) }
	inCoroutine := func(l *eventloop.Loop, f func()) {
		eventloop.Go(l, func(*eventloop.Coroutine) (int, error) { f(); return 0, nil })
	}
	for name, c := range map[string]struct {
		start   func(*eventloop.Loop, func())
		depth   int
		block   func(*gate)
		culprit string
	}{
		"a callback":       {inCallback, 0, sleepUntil, "sleepUntil"},
		"a coroutine":      {inCoroutine, 0, spinUntil, "spinUntil"},
		"a deep callback":  {inCallback, 200, sleepUntil, "sleepUntil"},
		"a deep coroutine": {inCoroutine, 200, sleepUntil, "sleepUntil"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // so each must tell its own loop from the others
			var g gate
			defer g.released.Store(true)
			stacks := make(chan string, 10)
			loop := looptest.StartWith(t, eventloop.Options{Blocked: func(stack string) { stacks <- stack }})
			looptest.Do(t, loop, func() {}) // a loop cannot start while the watchdog is held
			setUp := func() {
				eventloop.Go(loop, func(co *eventloop.Coroutine) (any, error) {
					descend(200, func() { sleeping(co) })
					return nil, nil
				})
				go func() { <-t.Context().Done() }() // which has the loop's label too
				c.start(loop, func() { descend(c.depth, func() { c.block(&g) }) })
			}
			eventloop.HoldWatchdog(func() {
				loop.Post(setUp)
				looptest.Eventually(t, "the loop is blocked", g.entered.Load)
			})
			stack := looptest.Receive(t, stacks)
			if !strings.Contains(stack, c.culprit) || !strings.Contains(stack, "watchdog_report_test.go:") || (strings.Count(stack, "descend") > 1) != (c.depth > 0) {
				t.Errorf("the stack does not show %s:\n%s", c.culprit, stack)
			}
		})
	}
}

func TestLoopsThatAreBlockedTogetherShareOneProfile(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const loops = 16
	stacks, release := make(chan string, 10*loops), make(chan struct{})
	defer close(release)
	var all []*eventloop.Loop
	for range loops {
		loop := looptest.StartWith(t, eventloop.Options{Blocked: func(stack string) { stacks <- stack }})
		looptest.Do(t, loop, func() {})
		all = append(all, loop)
	}
	var profiles *atomic.Int32
	eventloop.HoldWatchdog(func() {
		profiles = eventloop.CountProfiles()
		var blocked atomic.Int32
		for _, loop := range all {
			loop.Post(func() { blocked.Add(1); <-release })
		}
		looptest.Eventually(t, "all loops are stuck", func() bool {
			return blocked.Load() == loops && !slices.ContainsFunc(all, func(l *eventloop.Loop) bool { return !l.Stuck() })
		})
	})
	for range loops {
		looptest.Receive(t, stacks)
	}
	wantEqual(t, profiles.Load(), 1)
}
