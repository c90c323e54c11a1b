//go:build linux

package eventloop_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestEchoKeepsEveryByteInOrder(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.echo().roundTrip()
		w.sendAndEnd(noise()[:3<<20])
		w.expect(noise()[:3<<20])
		w.expectEnd()
		w.expectCause(eventloop.CauseDone)
	})
}

func TestNextReceiverGetsWhatTheLastOneLeft(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
				s.SetReceiver(echoing)
				return 1
			}))
		})
		w.send([]byte("#body"))
		w.expect([]byte("body"))
	})
}
