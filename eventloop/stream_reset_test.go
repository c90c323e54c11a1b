//go:build linux

package eventloop_test

import (
	"errors"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestBytesBeforeAResetAreDeliveredWithoutAnEOF(t *testing.T) {
	eachTCPTransport(t, func(t *testing.T, over transport) {
		loop := looptest.Start(t)
		for _, w := range []*wire{over.accepted(t, loop), over.dialled(t, loop)} {
			w.send(noise()[:30<<10])
			w.reset()
			w.until("the reset has come", (*eventloop.Stream).Broken)
			input := w.collect()
			w.expectCause(eventloop.CauseReset)
			sameBytes(t, input.data, noise()[:30<<10])
			if input.sawEOF() {
				t.Error("the reset looked like an end in order")
			}
		}
	})
}

// drawReset writes to a peer that has closed, until the stream is broken and no longer.
func (w *wire) drawReset() {
	w.until("a write has drawn a reset", func(s *eventloop.Stream) bool {
		if !s.Broken() {
			s.WriteString("anyone there?")
		}
		return s.Broken()
	})
}

func TestAResetAfterTheFINLeavesTheInputWhole(t *testing.T) {
	eachTCPTransport(t, func(t *testing.T, over transport) {
		w := over.dialled(t, looptest.Start(t))
		w.send([]byte("whole"))
		succeed(t, w.peer.Close())
		w.drawReset()
		input := w.collect()
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("whole"))
	})
}

func TestAResetIsNoticedWhileNothingIsBeingRead(t *testing.T) {
	eachTCPTransport(t, func(t *testing.T, over transport) {
		w, pending := over.accepted(t, looptest.Start(t)).echo(), make(chan error, 1)
		w.do(func(s *eventloop.Stream) {
			s.Pause()
			eventloop.NewFuture[int](s).AddDoneCallback(func(_ int, err error) { pending <- err })
		})
		w.send([]byte("unread"))
		w.reset()
		w.expectCause(eventloop.CauseReset)
		if err := looptest.Receive(t, pending); !errors.Is(err, eventloop.ErrCanceled) {
			t.Errorf("the stream's work ended with %v", err)
		}
	})
}

func TestAWriterHearsThatItsPeerLeftThoughInputIsUnread(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	writes, drains, dialled, stalled := overTLS.accepted(t, loop), overTCP.accepted(t, loop), overTCP.dialled(t, loop), overTCP.dialled(t, loop)
	stalled.do(func(s *eventloop.Stream) { s.Write(make([]byte, 32<<20)); s.Drain() })
	all := []*wire{writes, drains, dialled, stalled}
	for _, w := range all {
		w.send([]byte("unread"))
		succeed(t, w.peer.Close())
		w.drawReset()
	}
	writes.do(func(s *eventloop.Stream) { s.WriteString("tick") })
	drains.do(func(s *eventloop.Stream) { s.Drain() })
	dialled.do(func(s *eventloop.Stream) { s.Drain() })
	for _, w := range all {
		w.expectCause(eventloop.CauseReset)
	}
}
