//go:build linux && race

package eventloop_test

import (
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func panicOf(f func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	f()
	return ""
}

func TestUseFromAnotherGoroutineOrLoopPanicsAndNamesTheRule(t *testing.T) {
	w, other := overTCP.accepted(t, looptest.Start(t)).echo(), looptest.Start(t)
	s, queue, permits := w.stream, eventloop.NewQueue[int](0), eventloop.NewSemaphore(1)
	future := looptest.Get(t, w.loop, func() *eventloop.Future[int] { permits.Acquire(s); return queue.Get(s) })
	for name, misuse := range map[string]func(){
		"Write":     func() { s.WriteString("x") },
		"Close":     s.Close,
		"Abort":     func() { s.Abort(eventloop.CauseReset, nil) },
		"Pause":     s.Pause,
		"ReadSome":  func() { s.ReadSome(other, 1) },
		"SetResult": func() { future.SetResult(1) },
		"Cancel":    future.Cancel,
		"callback":  func() { future.AddDoneCallback(nil) },
		"Put":       func() { queue.Put(other, 1) },
		"Release":   permits.Release,
		"Go":        func() { eventloop.Go(s, failing) },
		"CallSoon":  func() { eventloop.CallSoon(s, nil) },
		"CallLater": func() { eventloop.CallLater(s, 0, nil) },
		"Run":       w.loop.Run,
	} {
		inCoroutine, _ := eventloop.RunOn(t.Context(), other, func(*eventloop.Coroutine) (string, error) { return panicOf(misuse), nil })
		for _, message := range []string{panicOf(misuse), looptest.Get(t, other, func() string { return panicOf(misuse) }), inCoroutine} {
			if !strings.Contains(message, "one owner") {
				t.Errorf("%s: got the panic %s", name, message)
			}
		}
	}
	w.roundTrip()
}

func TestWaitingForOnesOwnLoopPanics(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	conn := w.netConn()
	for _, misuse := range []func(){
		func() { eventloop.RunOn(t.Context(), w.loop, failing) },
		func() { conn.Read(make([]byte, 1)) },
	} {
		if message := looptest.Get(t, w.loop, func() string { return panicOf(misuse) }); !strings.Contains(message, "its own loop") {
			t.Errorf("got the panic %s", message)
		}
	}
}

func TestAnIteratorThatTheLoopPullsMayUseTheLoop(t *testing.T) {
	_, err := eventloop.RunOn(t.Context(), looptest.Start(t), func(co *eventloop.Coroutine) (struct{}, error) {
		next, stop := iter.Pull(func(yield func(*eventloop.Future[struct{}]) bool) { yield(eventloop.Sleep(co, 0)) })
		defer stop()
		nap, _ := next()
		return nap.Await(co)
	})
	succeed(t, err)
}

func TestASliceKeptAfterOnDataIsOverwritten(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t))
		var kept []byte
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int { kept = in; s.Write(in); return len(in) }))
		})
		w.roundTrip()
		if got := looptest.Get(t, w.loop, func() string { return string(kept) }); got == "ping" {
			t.Error("the slice still looks right")
		}
	})
}
