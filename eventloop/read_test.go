//go:build linux

package eventloop_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

type (
	pendingRead = *eventloop.Future[[]byte]
	readFunc    func(*eventloop.Stream) pendingRead
)

func readBytes(n int) readFunc {
	return func(s *eventloop.Stream) pendingRead { return s.ReadBytes(s.Loop(), n) }
}

func readUntil(delimiter string, limit int) readFunc {
	return func(s *eventloop.Stream) pendingRead { return s.ReadUntil(s.Loop(), delimiter, limit) }
}

func readUntilClose(limit int) readFunc {
	return func(s *eventloop.Stream) pendingRead { return s.ReadUntilClose(s.Loop(), limit) }
}

func (w *wire) await(read readFunc) ([]byte, error) {
	w.t.Helper()
	return looptest.Await(w.t, w.loop, func() pendingRead { return read(w.stream) })
}

func (w *wire) wantRead(read readFunc, want string, wantErr error) {
	w.t.Helper()
	got, err := w.await(read)
	wantIs(w.t, err, wantErr)
	sameBytes(w.t, got, []byte(want))
}

// dribble pauses between pieces, so that they are likely to arrive apart.
func (w *wire) dribble(data []byte, random *rand.Rand) <-chan error {
	longest := 1 << random.IntN(9)
	pieces := rand.New(rand.NewPCG(random.Uint64(), 0))
	return inBackground(func() error {
		for len(data) > 0 {
			n, err := w.peer.Write(data[:1+pieces.IntN(min(len(data), longest))])
			if err != nil {
				return err
			}
			data = data[n:]
			time.Sleep(time.Microsecond)
		}
		return w.endOutput()
	})
}

func TestReadsGiveTheSameHoweverTheInputIsCut(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		eachSeed(t, 12, func(t *testing.T, random *rand.Rand) {
			input := make([]byte, 200+random.IntN(300))
			for i := range input {
				input[i] = "aab"[random.IntN(3)] // so that delimiters overlap themselves and often nearly match
			}
			w := over.accepted(t, looptest.Start(t))
			sent, rest := w.dribble(input, random), string(input)
			for len(rest) > 40 {
				size, delimiter := 1+random.IntN(20), []string{"b", "ab", "aab", "abab"}[random.IntN(4)]
				switch at := strings.Index(rest[:size], delimiter); random.IntN(5) {
				case 0:
					w.wantRead(readBytes(size), rest[:size], nil)
					rest = rest[size:]
				case 1:
					got, err := w.await(func(s *eventloop.Stream) pendingRead { return s.ReadSome(s, size) })
					if err != nil || len(got) == 0 || !strings.HasPrefix(rest[:size], string(got)) {
						t.Fatalf("got %q, %v, want a start of %q", got, err, rest[:size])
					}
					rest = rest[len(got):]
				case 2:
					got, _ := w.await(func(s *eventloop.Stream) pendingRead { return eventloop.WithTimeout(s, 0, s.ReadBytes(s, size)) })
					if got != nil {
						wantEqual(t, string(got), rest[:size])
						rest = rest[size:]
					}
				default:
					if at < 0 {
						w.wantRead(readUntil(delimiter, size), "", eventloop.ErrTooLarge)
					} else {
						w.wantRead(readUntil(delimiter, size), rest[:at+len(delimiter)], nil)
						rest = rest[at+len(delimiter):]
					}
				}
			}
			w.wantRead(readBytes(len(rest)+1), "", io.ErrUnexpectedEOF)
			w.wantRead(readUntilClose(len(rest)-1), "", eventloop.ErrTooLarge)
			w.wantRead(readUntilClose(len(rest)), rest, nil)
			w.wantRead(readUntil("b", 1), "", io.EOF)
			w.wantRead(readUntilClose(0), "", nil)
			succeed(t, looptest.Receive(t, sent))
		})
	})
}

func TestAReadMayBeLargerThanTheInputLimitWhichThenHoldsAgain(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		const size = 3 << 20
		w.do(func(s *eventloop.Stream) { s.SetInputLimit(10) })
		w.sendAndEnd(noise()[:size+11])
		w.wantRead(readBytes(size), string(noise()[:size]), nil)
		w.wantRead(readBytes(12), "", io.ErrUnexpectedEOF)
		w.do(func(s *eventloop.Stream) { s.SetReceiver(onData(func(*eventloop.Stream, []byte) int { return 0 })) })
		w.expectCause(eventloop.CauseTooLarge)
	})
}

func TestWhatAReadLeavesGoesToTheNextReceiver(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.send([]byte("head\r\nbody"))
		w.wantRead(readUntil("\r\n", 100), "head\r\n", nil)
		w.echo().expect([]byte("body"))
	})
}

func TestAReadThatLosesARaceLosesNoBytes(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	w.send([]byte("one\ntwo\n"))
	var loser pendingRead
	w.do(func(s *eventloop.Stream) { loser = s.ReadUntil(s, "\n", 100) })
	w.until("the read is done", func(*eventloop.Stream) bool { return loser.Done() })
	w.wantRead(func(s *eventloop.Stream) pendingRead {
		winner := eventloop.NewFuture[[]byte](s)
		winner.SetResult([]byte("other news"))
		return eventloop.First(s, winner, loser)
	}, "other news", nil)
	w.wantRead(readBytes(8), "one\ntwo\n", nil)
}

func TestAReadOfAStreamThatIsCutSaysWhy(t *testing.T) {
	w := overTCP.dialled(t, looptest.Start(t))
	failed := make(chan error, 1)
	w.do(func(s *eventloop.Stream) {
		s.ReadUntilClose(w.loop, 100).AddDoneCallback(func(_ []byte, err error) { failed <- err })
	})
	w.send([]byte("half a download"))
	w.reset()
	wantIs(t, looptest.Receive(t, failed), syscall.ECONNRESET)
	w.wantRead(readBytes(1), "", net.ErrClosed)
}

func TestAReadThatMakesNoSenseFailsAndHarmsNothing(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	for _, read := range []readFunc{
		readBytes(-1),
		readUntil("", 10),
		func(s *eventloop.Stream) pendingRead { return s.ReadSome(s, 0) },
		func(s *eventloop.Stream) pendingRead { defer s.ReadBytes(s, 1).Cancel(); return s.ReadBytes(s, 1) },
	} {
		if _, err := w.await(read); err == nil || errors.Is(err, eventloop.ErrCanceled) {
			t.Errorf("got %v, want advice", err)
		}
	}
	w.wantRead(readBytes(0), "", nil)
	w.send([]byte("x"))
	w.wantRead(readBytes(1), "x", nil)
}

func TestACoroutineThatAwaitsDrainGoesAtItsPeersPace(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) (struct{}, error) {
				defer s.Close()
				for source := bytes.NewBuffer(noise()); source.Len() > 0; {
					if s.Congested() {
						t.Error("output has piled up")
					}
					s.Write(source.Next(256 << 10))
					s.Drain().Await(co)
				}
				return struct{}{}, nil
			})
		})
		w.expect(noise())
		w.expectEnd()
	})
}

func TestReadsAndDrainsThatAreGivenUpAreForgotten(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	w.do(func(s *eventloop.Stream) {
		s.Write(noise())
		wantNoGrowth(t, func() {
			s.Drain().Cancel()
			s.ReadSome(s, 1).Cancel()
		})
	})
	w.expect(noise())
}
