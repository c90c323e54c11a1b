//go:build linux

package eventloop_test

import (
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func osPipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	succeed(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func TestAWatcherIsCalledWhileInputIsLeftAndHearsOfTheEnd(t *testing.T) {
	st := newStepper(t)
	r, w := osPipe(t)
	var got string
	var last eventloop.Events
	var watcher *eventloop.Watcher
	watcher, err := eventloop.Watch(st.loop, r, eventloop.Readable, func(ready eventloop.Events) {
		var one [1]byte
		n, err := r.Read(one[:])
		if got += string(one[:n]); err != nil {
			last = ready
			watcher.Close()
		}
	})
	succeed(t, err)
	w.WriteString("abc")
	st.runUntil("all has been read", func() bool { return got == "abc" })
	w.Close()
	st.runUntil("the pipe hangs up", func() bool { return last == eventloop.HungUp })
	wantIs(t, watcher.SetEvents(eventloop.Readable), eventloop.ErrCanceled)
}

func TestAWatcherFollowsSetEventsAndEndsWithItsOwner(t *testing.T) {
	st := newStepper(t)
	_, w := osPipe(t)
	owner, pipes := st.owner(), looptest.Descriptors(t, "pipe")
	var calls []eventloop.Events
	watcher, err := eventloop.Watch(owner, w, 0, func(ready eventloop.Events) {
		calls = append(calls, ready)
		owner.Cancel()
	})
	succeed(t, err)
	st.settle()
	wantEqual(t, calls, nil)
	succeed(t, watcher.SetEvents(eventloop.Writable))
	st.runUntil("the pipe is writable", owner.Done)
	st.settle()
	wantEqual(t, calls, []eventloop.Events{eventloop.Writable})
	wantEqual(t, looptest.Descriptors(t, "pipe"), pipes)
}

func TestAWatcherThatPanicsIsClosed(t *testing.T) {
	st := newStepper(t)
	_, w := osPipe(t)
	watcher, err := eventloop.Watch(st.loop, w, eventloop.Writable, func(eventloop.Events) { panic("boom") })
	succeed(t, err)
	st.runUntil("there is a report", func() bool { return len(st.reports) > 0 })
	wantPanicError(t, st.takeReport())
	wantIs(t, watcher.SetEvents(eventloop.Writable), eventloop.ErrCanceled)
}

func TestWatchingARegularFileIsRefusedWithAdvice(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	succeed(t, err)
	defer file.Close()
	_, err = eventloop.Watch(newStepper(t).loop, file, eventloop.Readable, func(eventloop.Events) {})
	if err == nil || !strings.Contains(err.Error(), "RunInExecutor") {
		t.Errorf("got %v", err)
	}
}
