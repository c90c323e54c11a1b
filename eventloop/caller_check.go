package eventloop

import (
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/race"
)

// A goroutineID tells goroutines apart in a build with -race. In other builds it is zero.
type goroutineID = uintptr

func currentGoroutine() goroutineID { return race.Goroutine() }

// A runner knows who is running a loop's code.
type runner struct {
	coroutine *Coroutine     // nil in a callback
	goroutine goroutineID    // the one in Run, RunSync or Close
	current   atomic.Uintptr // that one or the coroutine's; zero while the loop is not running
	blocked   blockReport
}

// enter gives the loop to the calling goroutine, until leave.
func (l *Loop) enter() {
	l.checkCaller()
	l.runner.goroutine = currentGoroutine()
	l.switchTo(nil)
	watchdog.watch(l)
}

func (l *Loop) leave() {
	watchdog.unwatch(l)
	l.runner.current.Store(0)
}

func (l *Loop) switchTo(co *Coroutine) {
	l.runner.coroutine = co
	if race.Enabled {
		if co != nil {
			l.runner.current.Store(co.goroutine)
		} else {
			l.runner.current.Store(l.runner.goroutine)
		}
	}
}

// checkCaller enforces the first rule in a build with -race. In others it compiles to nothing.
func (l *Loop) checkCaller() {
	if race.Enabled && l.runsElsewhere() {
		panic(`eventloop: the rule "one owner" is broken: a stream, Future, timer or queue was used from ` +
			`another goroutine or loop than its own; use Loop.Post, RunOn, Future.PostResult or Stream.NetConn`)
	}
}

func checkCallerOf(owner Owner) {
	if race.Enabled {
		owner.Loop().checkCaller()
	}
}

func (l *Loop) runsElsewhere() bool {
	if current := l.runner.current.Load(); current == 0 || current == currentGoroutine() {
		return false
	}
	// An iterator under iter.Pull has a goroutine of its own, but runs in its caller's stead.
	stack := string(debug.Stack())
	return !strings.Contains(stack, "created by iter.Pull") || strings.Contains(stack, coroutineFrame)
}

// checkCallerMayWait panics, in a build with -race, if a loop is about to wait for itself.
func (l *Loop) checkCallerMayWait() {
	if race.Enabled && l.runner.current.Load() == currentGoroutine() {
		panic("eventloop: RunOn or a net.Conn was used on its own loop, which would wait for itself; use Go and Await there")
	}
}

// A home is the loop of a Queue or a Semaphore, which only a build with -race notes.
type home struct{ loop atomic.Pointer[Loop] }

// check takes the owner that the call was given, if any.
func (h *home) check(owner Owner) {
	if !race.Enabled {
		return
	}
	if l := h.loop.Load(); l != nil {
		l.checkCaller()
	}
	if owner != nil {
		h.loop.Store(owner.Loop())
	}
}
