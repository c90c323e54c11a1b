//go:build linux

package eventloop_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// withInput runs body once all of input is waiting in the stream.
func (w *wire) withInput(input string, body func(*eventloop.Coroutine, *eventloop.Stream)) {
	w.t.Helper()
	sent := inBackground(func() error { _, err := w.peer.Write([]byte(input)); return err })
	_, err := eventloop.RunOn(w.t.Context(), w.stream, func(co *eventloop.Coroutine) (any, error) {
		if _, err := w.stream.ReadUntil(co, "never", len(input)).Await(co); !errors.Is(err, eventloop.ErrTooLarge) {
			return nil, err
		}
		body(co, w.stream)
		return nil, nil
	})
	succeed(w.t, errors.Join(err, looptest.Receive(w.t, sent)))
}

func TestReadsOfBytesThatHaveArrivedCostNoTurn(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		var got []byte
		turned := false
		w.withInput("one\ntwo\nthree\nfour\n", func(co *eventloop.Coroutine, s *eventloop.Stream) {
			eventloop.CallSoon(co, func() { turned = true })
			line := func() pendingRead { return s.ReadUntil(co, "\n", 100) }
			for _, read := range []pendingRead{
				line(),
				eventloop.WithTimeout(co, time.Hour, line()),
				eventloop.First(co, eventloop.NewFuture[[]byte](co), line()),
				s.ReadBytes(co, 2),
				s.ReadSome(co, 100),
			} {
				piece, _ := read.Await(co)
				got = append(got, piece...)
			}
		})
		wantEqual(t, string(got), "one\ntwo\nthree\nfour\n")
		wantEqual(t, turned, false)
	})
}

func TestACoroutineWithMuchInputLetsOthersRun(t *testing.T) {
	const lines = 100
	readFirst := lines
	overTCP.accepted(t, looptest.Start(t)).withInput(string(bytes.Repeat([]byte("\n"), lines)), func(co *eventloop.Coroutine, s *eventloop.Stream) {
		read := 0
		eventloop.CallSoon(co, func() { readFirst = read })
		for ; read < lines; read++ {
			s.ReadUntil(co, "\n", 1).Await(co)
			time.Sleep(50 * time.Microsecond)
		}
	})
	if readFirst > 10 {
		t.Errorf("a callback waited for %d slow lines", readFirst)
	}
}

func TestAReadThatWasDoneAtOnceGivesItsBytesBackIfItIsCancelled(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	w.withInput("one\ntwo\n", func(co *eventloop.Coroutine, s *eventloop.Stream) {
		s.ReadBytes(co, 2).Cancel()
		news := eventloop.NewFuture[int](co)
		news.SetResult(1)
		eventloop.Select(co, news, s.ReadBytes(co, 3)).Await(co)
		eventloop.Select(co, s.ReadBytes(co, 4)).Cancel()
		s.ReadBytes(co, 5) // which the coroutine's end cancels
	})
	w.wantRead(readBytes(8), "one\ntwo\n", nil)
}

func TestACoroutineIsNotGivenBufferedInputWhileItsPeerDoesNotRead(t *testing.T) {
	overTCP.accepted(t, looptest.Start(t)).withInput("ab", func(co *eventloop.Coroutine, s *eventloop.Stream) {
		s.Write(noise())
		if s.ReadBytes(co, 1).Done() {
			t.Error("the read was done, so output could grow without bound")
		}
	})
}
