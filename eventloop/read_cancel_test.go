//go:build linux

package eventloop_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// readDone returns a read that is done, and whose result has not been taken.
func readDone(co *eventloop.Coroutine, s *eventloop.Stream, n int) pendingRead {
	read := s.ReadBytes(s, n)
	for !read.Done() {
		eventloop.Sleep(co, 0).Await(co)
	}
	return read
}

func TestReadsThatAreDoneGiveTheirBytesBackInWhateverOrderTheyAreCancelled(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		w := overTCP.accepted(t, looptest.Start(t))
		w.withInput("abbcccd", func(co *eventloop.Coroutine, s *eventloop.Stream) {
			reads := []pendingRead{readDone(co, s, 1), readDone(co, s, 2), readDone(co, s, 3)}
			for _, i := range order {
				reads[i].Cancel()
			}
		})
		succeed(t, w.endOutput())
		w.wantRead(readUntilClose(100), "abbcccd", nil)
	}
}

func TestAPendingReadGetsTheBytesOfAnEarlierOneThatIsCancelled(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	var later pendingRead
	w.withInput("one\ntw", func(co *eventloop.Coroutine, s *eventloop.Stream) {
		earlier := readDone(co, s, 4)
		later = s.ReadUntil(s, "\n", 100)
		eventloop.Sleep(co, 0).Await(co)
		earlier.Cancel()
	})
	w.send([]byte("o\n"))
	w.wantRead(func(*eventloop.Stream) pendingRead { return later }, "one\n", nil)
}

func TestANewReceiverGetsTheBytesOfAReadThatIsCancelled(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	w.withInput("hello", func(co *eventloop.Coroutine, s *eventloop.Stream) {
		eventloop.Select(co, s.ReadSome(co, 100)).Await(co)
		s.SetReceiver(echoing)
	})
	w.sendAndEnd([]byte(" world"))
	w.expect([]byte("hello world"))
}

func TestCancelledBytesDoNotComeBackBehindLaterOnes(t *testing.T) {
	for name, goOn := range map[string]func(*eventloop.Coroutine, *eventloop.Stream){
		"a read": func(co *eventloop.Coroutine, s *eventloop.Stream) { s.ReadBytes(co, 1).Await(co) },
		"a Receiver": func(co *eventloop.Coroutine, s *eventloop.Stream) {
			offered := eventloop.NewFuture[int](co)
			s.SetReceiver(onData(func(*eventloop.Stream, []byte) int { s.SetReceiver(nil); offered.SetResult(0); return 1 }))
			offered.Await(co)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := overTCP.accepted(t, looptest.Start(t))
			w.withInput("abc", func(co *eventloop.Coroutine, s *eventloop.Stream) {
				skipped := readDone(co, s, 1)
				goOn(co, s)
				skipped.Cancel()
			})
			w.wantRead(readBytes(1), "c", nil)
		})
	}
}
