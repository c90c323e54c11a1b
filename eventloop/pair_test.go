//go:build linux

package eventloop_test

import (
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAPairsServerGetsAllThatItsClientSentBeforeItsOwnerEnded(t *testing.T) {
	loop := looptest.Start(t)
	w := &wire{t: t, loop: loop}
	looptest.Do(t, loop, func() {
		owner := eventloop.NewFuture[int](loop)
		client, server := eventloop.Pair(owner)
		client.Write(noise()[:stuck])
		owner.SetResult(0)
		w.stream = server
	})
	expectRest(t, loop)
	input := w.collect()
	looptest.Receive(t, input.ended)
	sameBytes(t, input.data, noise()[:stuck])
}

func TestClosingTheLoopClosesItsPairs(t *testing.T) {
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	closed := make(chan eventloop.Cause, 2)
	looptest.Do(t, loop, func() {
		client, server := eventloop.Pair(loop)
		for _, s := range []*eventloop.Stream{client, server} {
			s.Write(noise()[:stuck])
			s.OnClose(func(cause eventloop.Cause, _ error) { closed <- cause })
		}
	})
	stop()
	for range 2 {
		if cause := looptest.Receive(t, closed); cause != eventloop.CauseShutdown {
			t.Errorf("an end closed with %v", cause)
		}
	}
}

// The writer may be a quiet stream, such as a client of tee, which is served in every turn.
func TestAPairKeepsUpWithItsWriterWhileBulkWorkWaits(t *testing.T) {
	const turns = 50
	st := newStepper(t)
	for range turns {
		eventloop.CallBulk(st.loop, func() { time.Sleep(slowWork) })
	}
	client, server := eventloop.Pair(st.loop)
	server.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int { return len(in) }))
	client.Write(noise()[:100_000])
	for range turns {
		client.Write(noise()[:16_000])
		st.turn()
	}
	if n := client.Buffered(); n > 0 {
		t.Errorf("%d bytes wait", n)
	}
}

// After a long step, such as one that the machine held up, the slice has room for many of the writer's.
func TestAPairKeepsUpWithAWriterThatRunsManyTimesInOneSlice(t *testing.T) {
	st := newStepper(t)
	client, server := eventloop.Pair(st.loop)
	server.SetReceiver(echoing)
	client.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int { return len(in) }))
	eventloop.CallSoon(st.loop, func() { time.Sleep(20 * time.Millisecond) })
	left, most := 50, 0
	var write func()
	write = func() {
		client.Write(noise()[:100_000])
		most = max(most, client.Buffered())
		if left--; left > 0 {
			eventloop.CallBulk(st.loop, write)
		}
	}
	eventloop.CallBulk(st.loop, write)
	st.runUntil("all is written", func() bool { return left == 0 })
	if most > eventloop.ReadSize {
		t.Errorf("%d bytes waited", most)
	}
}
