//go:build linux

package eventloop_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func sleepUntil(released *atomic.Bool) {
	for !released.Load() {
		time.Sleep(time.Millisecond)
	}
}

//go:noinline
func spinUntil(released *atomic.Bool) {
	for !released.Load() {
		continue
	}
}

func TestABlockedLoopIsReportedWithItsOwnStackWhileItIsBlocked(t *testing.T) {
	t.Parallel()
	for culprit, block := range map[string]func(*eventloop.Loop, *atomic.Bool){
		"sleepUntil": func(l *eventloop.Loop, released *atomic.Bool) { eventloop.CallSoon(l, func() { sleepUntil(released) }) },
		"spinUntil": func(l *eventloop.Loop, released *atomic.Bool) {
			eventloop.Go(l, func(*eventloop.Coroutine) (int, error) { spinUntil(released); return 0, nil })
		},
	} {
		t.Run(culprit, func(t *testing.T) {
			t.Parallel() // so each must tell its own loop from the other's
			var released atomic.Bool
			defer released.Store(true)
			stacks := make(chan string, 10)
			loop := looptest.StartWith(t, eventloop.Options{Blocked: func(stack string) { stacks <- stack }})
			loop.Post(func() {
				eventloop.Go(loop, sleeping)
				block(loop, &released)
			})
			if stack := looptest.Receive(t, stacks); !strings.Contains(stack, culprit) || !strings.Contains(stack, "blocked_test.go:") {
				t.Errorf("the stack does not show %s:\n%s", culprit, stack)
			}
		})
	}
}
