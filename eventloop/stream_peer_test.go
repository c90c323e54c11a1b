//go:build linux

package eventloop_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func (w *wire) peerClose() *eventloop.Future[struct{}] {
	return looptest.Get(w.t, w.loop, func() *eventloop.Future[struct{}] { return w.stream.WaitPeerClose(w.loop) })
}

func (w *wire) wantDone(f *eventloop.Future[struct{}]) {
	w.t.Helper()
	_, err := looptest.Await(w.t, w.loop, func() *eventloop.Future[struct{}] { return f })
	succeed(w.t, err)
}

func TestThePeersCloseCanBeAwaitedWithItsInputUnread(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		leaver, closed := w.peerClose(), w.peerClose()
		looptest.Do(t, w.loop, leaver.Cancel)
		w.send([]byte("ab"))
		w.wantRead(readBytes(1), "a", nil)
		wantEqual(t, looptest.Get(t, w.loop, closed.Done), false)
		succeed(t, w.endOutput())
		w.wantDone(closed)
		w.wantDone(w.peerClose())
		w.wantRead(readUntilClose(10), "b", nil)
	})
}

func TestAResetOrOurOwnCloseEndsTheWaitForThePeersClose(t *testing.T) {
	for _, end := range []func(*wire){(*wire).reset, func(w *wire) { w.do((*eventloop.Stream).Close) }} {
		w := overTCP.accepted(t, looptest.Start(t))
		closed := w.peerClose()
		end(w)
		w.wantDone(closed)
	}
}

func TestOutputOverItsLimitResetsOnlyAPeerThatDoesNotRead(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			s.SetOutputLimit(100)
			for range 10 {
				s.Write(noise()[:60])
			}
		})
		for range 10 {
			w.expect(noise()[:60])
		}
		w.do(func(s *eventloop.Stream) { s.Write(noise()) })
		w.expectCause(eventloop.CauseTooLarge)
	})
}
