//go:build linux

package eventloop_test

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// memoryBound is the most that a stream may hold, whatever its peers do: one read on top of the high-water mark, rounded up.
const memoryBound = 4 * eventloop.ReadSize

// expectRest waits until the loop goes without a turn for a while, which one that spins never does.
func expectRest(t *testing.T, loop *eventloop.Loop) {
	t.Helper()
	looptest.Eventually(t, "the loop rests", func() bool {
		before := loop.Busy()
		time.Sleep(100 * time.Millisecond) // On a busy machine, a spinning loop can be off the processor for tens of them.
		return loop.Busy() == before && looptest.Get(t, loop, loop.HasNothingQueued)
	})
}

func (w *wire) expectHeldAtMost(limit int) {
	w.t.Helper()
	if held := looptest.Get(w.t, w.loop, w.stream.Held); held > limit {
		w.t.Fatalf("the stream holds %d bytes of buffers, want at most %d", held, limit)
	}
}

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

var echoingLines onData = func(s *eventloop.Stream, in []byte) int {
	return echoing(s, in[:bytes.LastIndexByte(in, '\n')+1])
}

func TestLeftoverInputIsOfferedAgainWithWhatFollows(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) { s.SetReceiver(echoingLines) })
		w.send([]byte("one\ntw"))
		w.expect([]byte("one\n"))
		w.send([]byte("o\n"))
		w.expect([]byte("two\n"))
		w.expectHeldAtMost(0)
	})
}

func TestASmallLeftoverDoesNotKeepALargeBuffer(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) { s.SetReceiver(echoingLines) })
		line := append(bytes.Repeat([]byte("x"), 600<<10), '\n')
		w.send(line[:len(line)-1])
		w.send([]byte("\nrest"))
		w.expect(line)
		w.expectHeldAtMost(4 << 10)
	})
}

func TestPauseHoldsBackInputAndItsEnd(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		var calls int
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int {
				calls++
				s.Pause()
				return echoing(s, in[:1])
			}))
		})
		w.sendAndEnd([]byte("abc"))
		w.until("the FIN has come", (*eventloop.Stream).PeerClosed)
		for i, letter := range []byte("abc") {
			w.expect([]byte{letter})
			w.do(func(s *eventloop.Stream) {
				if calls != i+1 || s.Closed() {
					t.Errorf("after %d calls of Resume: %d calls of OnData, closed: %v", i, calls, s.Closed())
				}
				s.Resume()
			})
		}
		w.expectEnd()
	})
}

func TestInputOverTheLimitCutsTheStream(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			s.SetInputLimit(4)
			s.SetReceiver(echoingLines)
		})
		w.send([]byte("a long line\nfour"))
		w.expect([]byte("a long line\n"))
		w.send([]byte("5"))
		w.expectCut()
		w.expectCause(eventloop.CauseTooLarge)
	})
}

func TestFINThatCameWithTheLastBytesIsNoticed(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		w.send([]byte("last"))
		succeed(t, w.socket.CloseWrite())
		w.until("the FIN has come", (*eventloop.Stream).PeerClosed)
		w.echo().expect([]byte("last"))
		w.expectEnd()
	})
}

func TestOutputOutlivesThePeersFIN(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		input := w.collect()
		w.sendAndEnd([]byte("request"))
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("request"))
		w.do(func(s *eventloop.Stream) { s.WriteString("reply") })
		w.expect([]byte("reply"))
	})
}

func TestInputOutlivesCloseWrite(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		input := w.collect()
		w.do(func(s *eventloop.Stream) {
			s.Write(noise()[:1<<20])
			s.CloseWrite()
			s.WriteString("too late")
		})
		w.expect(noise()[:1<<20])
		w.expectEnd()
		w.sendAndEnd([]byte("reply"))
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("reply"))
	})
}

func TestAClientThatNeverReadsCannotMakeMemoryGrow(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t)).echo()
		w.sendAndEnd(noise())
		w.until("its output is congested", (*eventloop.Stream).Congested)
		expectRest(t, w.loop)
		w.expectHeldAtMost(memoryBound)
		w.expect(noise())
		w.expectEnd()
	})
}

func TestDrainPacesAWriter(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.dialled(t, looptest.Start(t))
		unsent, mostHeld := noise(), 0
		var produce func(struct{}, error)
		produce = func(_ struct{}, err error) {
			for ; len(unsent) > 0 && !w.stream.Congested(); unsent = unsent[1024:] {
				w.stream.Write(unsent[:1024])
			}
			mostHeld = max(mostHeld, w.stream.Held())
			if len(unsent) > 0 && err == nil {
				w.stream.Drain().AddDoneCallback(produce)
			}
		}
		w.do(func(*eventloop.Stream) { produce(struct{}{}, nil) })
		w.expect(noise())
		if held := looptest.Get(t, w.loop, func() int { return mostHeld }); held > 4*eventloop.HighWater {
			t.Errorf("the stream held %d bytes", held)
		}
		w.expectHeldAtMost(0)
	})
}

func TestDrainIsCancelledWhenThePeerLeaves(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w, outcome := over.accepted(t, looptest.Start(t)), make(chan error, 1)
		w.do(func(s *eventloop.Stream) {
			s.Write(noise())
			s.Drain().AddDoneCallback(func(_ struct{}, err error) { outcome <- err })
		})
		w.resetNow()
		if err := looptest.Receive(t, outcome); !errors.Is(err, eventloop.ErrCanceled) {
			t.Errorf("Drain ended with %v", err)
		}
		w.expectCause(eventloop.CauseReset)
	})
}

func TestAHungUpSocketDoesNotMakeTheLoopSpin(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		w.do((*eventloop.Stream).CloseWrite)
		w.expectEnd()
		w.send([]byte("unread"))
		succeed(t, w.socket.Close())
		w.until("it has hung up", (*eventloop.Stream).PeerClosed)
		expectRest(t, w.loop)

		input := w.collect()
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("unread"))
		expectRest(t, w.loop)
	})
}

func TestAFastSenderGetsABoundedShareOfATurn(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		loop := looptest.Start(t)
		fast, quiet := over.accepted(t, loop), over.accepted(t, loop).echo()
		var thisTurn, most, total int
		var endTurn func()
		endTurn = func() {
			most, thisTurn = max(most, thisTurn), 0
			eventloop.CallSoon(fast.stream, endTurn)
		}
		fast.do(func(s *eventloop.Stream) {
			endTurn()
			s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int {
				time.Sleep(time.Millisecond) // so that the sender is the faster
				thisTurn, total = thisTurn+len(in), total+len(in)
				return len(in)
			}))
		})
		fast.keepSending()
		for looptest.Get(t, loop, func() int { return total }) < flood {
			quiet.roundTrip()
		}
		if most := looptest.Get(t, loop, func() int { return most }); most > 3*eventloop.ReadSize {
			t.Errorf("one stream was read for %d bytes between two runs of a callback", most)
		}
	})
}

func (w *wire) sendUrgent(letter byte) {
	w.control(func(fd int) error { return unix.Sendto(fd, []byte{letter}, unix.MSG_OOB, nil) })
}

func TestUrgentDataStaysInTheStream(t *testing.T) {
	loop := looptest.Start(t)
	for _, w := range []*wire{overTCP.accepted(t, loop), overTCP.dialled(t, loop), overTCP.adopted(t, loop)} {
		w.send([]byte("before"))
		w.sendUrgent('!')
		w.send([]byte("after"))
		w.echo().expect([]byte("before!after"))
		w.sendUrgent('?')
		w.expect([]byte("?"))
	}
}

func TestUrgentBytesThatFollowOneAnotherAreAllKept(t *testing.T) {
	loop := looptest.Start(t)
	for _, w := range []*wire{overTCP.accepted(t, loop), overTCP.dialled(t, loop), overTCP.adopted(t, loop)} {
		w.echo()
		release := hold(t, loop)
		w.sendUrgent('1')
		w.sendUrgent('2')
		w.sendAndEnd([]byte("3"))
		release()
		got, err := io.ReadAll(w.peer)
		succeed(t, err)
		sameBytes(t, got, []byte("123"))
	}
}

// hold stops the loop inside a callback, so that what happens meanwhile reaches it in one turn.
func hold(t *testing.T, loop *eventloop.Loop) (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	loop.Post(func() {
		close(held)
		select {
		case <-released:
		case <-t.Context().Done():
		}
	})
	looptest.Receive(t, held)
	return func() { close(released) }
}

func TestAPanicCostsOneStream(t *testing.T) {
	faults := map[string]func(*eventloop.Stream){
		"OnData": func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(*eventloop.Stream, []byte) int { panic("oops") }))
		},
		"a wrong count": func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int { return len(in) + 1 }))
		},
		"a timer": func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int {
				eventloop.CallSoon(s, func() { panic("oops") })
				return len(in)
			}))
		},
	}
	eachTransport(t, func(t *testing.T, over transport) {
		loop, reports := looptest.StartReporting(t)
		bystander := over.accepted(t, loop).echo()
		for name, fault := range faults {
			w := over.accepted(t, loop)
			w.do(fault)
			w.send([]byte("x"))
			w.expectCut()
			w.expectCause(eventloop.CausePanic)
			expectPanicReport(t, reports, name)
			bystander.roundTrip()
		}
	})
}

func expectPanicReport(t *testing.T, reports <-chan error, origin string) {
	t.Helper()
	report := looptest.Receive(t, reports)
	if panicked, ok := errors.AsType[*eventloop.PanicError](report); !ok || len(panicked.Stack) == 0 {
		t.Errorf("%s: the report is %v, want a panic with its stack", origin, report)
	}
}

func TestAStreamKnowsItsAddressesAndCountsItsBytes(t *testing.T) {
	loop := looptest.Start(t)
	for _, w := range []*wire{overTCP.accepted(t, loop), overTCP.dialled(t, loop), overTCP.adopted(t, loop)} {
		w.do(func(s *eventloop.Stream) { s.SetReceiver(echoingLines) })
		w.send([]byte("one\ntw"))
		w.expect([]byte("one\n"))
		w.do(func(s *eventloop.Stream) {
			if s.RemoteAddr().String() != w.socket.LocalAddr().String() || s.LocalAddr().String() != w.socket.RemoteAddr().String() {
				t.Errorf("%v to %v, want %v to %v", s.RemoteAddr(), s.LocalAddr(), w.socket.LocalAddr(), w.socket.RemoteAddr())
			}
			if s.BytesIn() != 6 || s.BytesOut() != 4 {
				t.Errorf("%d bytes in and %d out, want 6 and 4", s.BytesIn(), s.BytesOut())
			}
		})
	}
}
