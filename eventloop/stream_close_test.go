//go:build linux

package eventloop_test

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// stuck is more than a peer that does not read will take, and less than the kernel takes from a stream.
const stuck = 512 << 10

// stuck returns output that cannot be delivered to a peer that does not read.
func (over transport) stuck() []byte {
	if over.inMemory { // the socket behind it takes its share
		return noise()
	}
	return noise()[:stuck]
}

func eachTCPTransport(t *testing.T, test func(*testing.T, transport)) {
	for _, over := range []transport{overTCP, overTLS} {
		t.Run(over.name, func(t *testing.T) { test(t, over) })
	}
}

func TestCloseLosesNothingToASlowReaderThatKeepsSending(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		w.send([]byte("unread"))
		w.do(func(s *eventloop.Stream) {
			s.Write(noise()[:stuck])
			s.Close()
		})
		expectRest(t, w.loop)
		w.send([]byte("late"))
		w.expect(noise()[:stuck])
		w.expectEnd()
		w.expectCause(eventloop.CauseDone)
	})
}

func TestCloseDoesNotDeadlockWithAPeerThatWritesBeforeItReads(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t))
		w.do(func(s *eventloop.Stream) {
			s.Write(noise())
			s.Close()
		})
		w.send(noise())
		w.expect(noise())
		w.expectEnd()
		w.expectCause(eventloop.CauseDone)
	})
}

func TestCloseWaitsLongerThanACutDoes(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	looptest.Do(t, loop, func() { loop.SetAbortPatience(500 * time.Millisecond) })
	var closed, cut []*wire
	for _, over := range transports {
		closed, cut = append(closed, over.accepted(t, loop)), append(cut, over.accepted(t, loop))
	}
	for i := range transports {
		closed[i].do(func(s *eventloop.Stream) { s.Write(noise()[:stuck]); s.Close() })
	}
	for i := range transports {
		cut[i].do(func(s *eventloop.Stream) { s.Write(noise()[:stuck]); s.Abort(eventloop.CauseTooLarge, nil) })
	}
	for _, w := range cut {
		w.expectCause(eventloop.CauseTooLarge)
	}
	for _, w := range closed {
		w.expect(noise()[:stuck])
		w.expectEnd()
	}
}

func TestTheBytesBeforeARelayedResetWaitForAnyClientThatSendsNothing(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	looptest.Do(t, loop, func() { loop.SetAbortPatience(100 * time.Millisecond) })
	var quiet, sending []*wire
	for _, over := range []transport{overTCP, overTLS} {
		quiet, sending = append(quiet, over.accepted(t, loop)), append(sending, over.accepted(t, loop))
	}
	for _, w := range append(quiet, sending...) {
		w.do(func(s *eventloop.Stream) { s.Write(noise()[:stuck]); s.Abort(eventloop.CauseUpstreamCut, nil) })
	}
	// These must hear that their bytes go nowhere. They end one after the other, well past the others' patience.
	for _, w := range sending {
		w.send([]byte("lost"))
		w.expectCause(eventloop.CauseUpstreamCut)
	}
	upstream := overTCP.dialled(t, loop)
	upstream.do(func(s *eventloop.Stream) { s.Write(noise()[:stuck]); s.Abort(eventloop.CauseUpstreamCut, nil) })
	upstream.expectCause(eventloop.CauseUpstreamCut)
	for _, w := range quiet {
		w.expect(noise()[:stuck])
		w.expectCut()
	}
}

func TestCloseReportsOutputThatThePeerDidNotTake(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		input := w.collect()
		succeed(t, w.endOutput())
		looptest.Receive(t, input.ended)
		w.do(func(s *eventloop.Stream) {
			s.Write(w.over.stuck())
			s.Close()
		})
		w.resetNow()
		w.expectCause(eventloop.CauseReset)
	})
}

func TestAbortDeliversItsOutputAndThenLooksCut(t *testing.T) {
	eachStream(t, func(t *testing.T, w *wire) {
		detail := errors.New("the detail")
		w.do(func(s *eventloop.Stream) {
			s.Write(noise()[:stuck])
			s.Abort(eventloop.CauseTooLarge, detail)
			s.Close() // changes nothing
		})
		w.expect(noise()[:stuck])
		w.expectCut()
		w.expectCause(eventloop.CauseTooLarge)
		if _, err := w.stream.Cause(); !errors.Is(err, detail) {
			t.Errorf("the detail is %v", err)
		}
	})
}

func TestKillingAStreamWaitsForNobody(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			s.Write(w.over.stuck())
			s.Close()
		})
		w.do(func(s *eventloop.Stream) { s.Reset(eventloop.CauseShutdown, nil) })
		w.expectCause(eventloop.CauseShutdown)
	})
}

func TestCloseAtAcceptEndsInEOFThoughThePeerHasSpoken(t *testing.T) {
	for _, over := range []transport{overTCP, overUnix} {
		loop := looptest.Start(t)
		closed := make(chan struct{})
		address := over.listen(t, loop, func(s *eventloop.Stream) {
			s.OnClose(func(eventloop.Cause, error) { closed <- struct{}{} })
			s.Close()
		})
		for range 50 {
			held, hold := make(chan struct{}), make(chan struct{})
			loop.Post(func() { close(held); <-hold })
			looptest.Receive(t, held)
			peer := netDial(t, over.network, address)
			_, err := peer.Write([]byte("hello"))
			close(hold)
			succeed(t, err)
			looptest.Receive(t, closed)
			_, err = peer.Read(make([]byte, 1))
			wantIs(t, err, io.EOF)
		}
	}
}

func TestCloseCallbacksRunInOrderEvenWhenAddedLate(t *testing.T) {
	w, order := overTCP.accepted(t, looptest.Start(t)), make(chan int, 3)
	note := func(s *eventloop.Stream, n int) { s.OnClose(func(eventloop.Cause, error) { order <- n }) }
	w.do(func(s *eventloop.Stream) {
		note(s, 0)
		note(s, 1)
		s.Close()
	})
	w.expectCause(eventloop.CauseDone)
	w.do(func(s *eventloop.Stream) { note(s, 2) })
	for want := range 3 {
		if got := looptest.Receive(t, order); got != want {
			t.Fatalf("callback %d ran in place %d", got, want)
		}
	}
}

func TestAClosedStreamCannotReachTheNextUserOfItsDescriptor(t *testing.T) {
	loop := looptest.Start(t)
	old := overUnix.accepted(t, loop)
	ln := netListen(t, "unix", overUnix.freeAddress())
	old.do(func(s *eventloop.Stream) { s.Reset(eventloop.CauseShutdown, nil) })
	old.expectCause(eventloop.CauseShutdown)

	var next *wire
	for next == nil || next.stream.Descriptor() < old.stream.Descriptor() {
		s, err := dialFrom(t, loop, eventloop.Dialer{}, "unix", ln.Addr().String())
		succeed(t, err)
		next = &wire{t: t, loop: loop, stream: s}
	}
	if next.stream.Descriptor() != old.stream.Descriptor() {
		t.Fatal("the descriptor was not reused")
	}
	old.do(func(s *eventloop.Stream) {
		s.Write(noise()[:64<<10])
		s.SetReceiver(echoing)
		s.SetIdleTimeout(time.Nanosecond)
		s.CloseWrite()
		s.Close()
		s.Reset(eventloop.CauseShutdown, nil)
	})
	peer := netAccept(t, ln)
	next.do(func(s *eventloop.Stream) { s.WriteString("mine"); s.Close() })
	got, err := io.ReadAll(peer)
	succeed(t, err)
	sameBytes(t, got, []byte("mine"))
}

func TestIdleTimeoutCutsAStreamOnWhichNothingMoves(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		loop := looptest.Start(t)
		silent, deaf, spared := over.accepted(t, loop), over.accepted(t, loop), over.accepted(t, loop).echo()
		spared.do(func(s *eventloop.Stream) {
			s.SetIdleTimeout(time.Millisecond)
			s.SetIdleTimeout(0)
		})
		silent.do(func(s *eventloop.Stream) { s.SetIdleTimeout(20 * time.Millisecond) })
		deaf.do(func(s *eventloop.Stream) {
			s.SetIdleTimeout(20 * time.Millisecond)
			s.Write(over.stuck())
			s.Close()
		})
		silent.expectCut()
		silent.expectCause(eventloop.CauseIdleTimeout)
		deaf.expectCause(eventloop.CauseIdleTimeout)
		spared.roundTrip()
	})
}

const patientIdleTimeout = time.Second

// expectSlowly takes over two idle timeouts to read what is wanted.
func (w *wire) expectSlowly(want []byte) {
	w.t.Helper()
	const pieces = 32
	for size := len(want) / pieces; len(want) > 0; want = want[size:] {
		time.Sleep(5 * patientIdleTimeout / 2 / pieces)
		w.expect(want[:size])
	}
}

func TestIdleTimeoutSparesAStreamThatMovesSlowly(t *testing.T) {
	t.Parallel()
	t.Run("small messages", func(t *testing.T) {
		t.Parallel()
		w := overTCP.accepted(t, looptest.Start(t)).echo()
		w.do(func(s *eventloop.Stream) { s.SetIdleTimeout(patientIdleTimeout) })
		for range 15 {
			time.Sleep(patientIdleTimeout / 10)
			w.roundTrip()
		}
	})
	t.Run("output in the kernel", func(t *testing.T) {
		t.Parallel()
		w := overTCP.accepted(t, looptest.Start(t))
		w.do(func(s *eventloop.Stream) {
			s.SetIdleTimeout(patientIdleTimeout)
			s.Write(noise()[:2<<20])
		})
		w.expectSlowly(noise()[:2<<20])
	})
	t.Run("input on its way to a slow upstream", func(t *testing.T) {
		t.Parallel()
		client, upstream := relayed(t, overTCP, overTCP, false)
		client.do(func(s *eventloop.Stream) { s.SetIdleTimeout(patientIdleTimeout) })
		client.sendAndEnd(noise()[:2<<20])
		upstream.expectSlowly(noise()[:2<<20])
	})
}

func TestDetachHandsBackTheConnectionWithItsUnreadInput(t *testing.T) {
	for _, over := range []transport{overTCP, overUnix} {
		w, original := over.lent(t, looptest.Start(t))
		unread := make(chan []byte, 1)
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
				s.Write(noise()[:stuck])
				s.Loop().Host().Detach(s, func(rest []byte) { unread <- rest })
				return 1
			}))
		})
		w.send([]byte("#peeked"))
		w.expect(noise()[:stuck])
		sameBytes(t, looptest.Receive(t, unread), []byte("peeked"))
		w.expectCause(eventloop.CauseHandedBack)

		w.sendAndEnd([]byte("more"))
		_, err := io.Copy(original, io.LimitReader(original, 100))
		succeed(t, err)
		w.expect([]byte("more"))
	}
}

func TestCloseEndsAConnectionWhoseOriginalIsStillOpen(t *testing.T) {
	for _, over := range []transport{overTCP, overUnix} {
		w, _ := over.lent(t, looptest.Start(t))
		w.echo().sendAndEnd([]byte("ping"))
		w.expect([]byte("ping"))
		w.expectEnd()
	}
}

func TestClosingTheLoopCutsOpenStreamsAndFinishesClosingOnes(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		if over.inMemory {
			return // both ends are the loop's: see TestClosingTheLoopClosesItsPairs
		}
		loop, stop := looptest.StartStoppable(t, eventloop.Options{})
		open, closing := over.accepted(t, loop), over.dialled(t, loop)
		address := over.listen(t, loop, nil)
		closing.do(func(s *eventloop.Stream) {
			s.Write(noise()[:stuck])
			s.Close()
		})
		loop.Stop()
		open.expectCut()
		open.expectCause(eventloop.CauseShutdown)
		closing.expect(noise()[:stuck])
		closing.expectEnd()
		closing.expectCause(eventloop.CauseDone)
		stop()
		if _, err := dialFrom(t, looptest.Start(t), eventloop.Dialer{}, over.network, address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialling the closed loop's listener: %v", err)
		}
	})
}

func TestClosingTheLoopGivesUpOnAPeerThatNeverReads(t *testing.T) {
	t.Parallel()
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	w := overTCP.accepted(t, loop)
	w.do(func(s *eventloop.Stream) {
		s.Write(noise()[:stuck])
		s.Close()
	})
	stop()
	w.expectCause(eventloop.CauseShutdown)
}

func TestAClosedLoopLeavesNoDescriptor(t *testing.T) {
	before := looptest.Descriptors(t, "")
	eachPairing(t, func(_ *testing.T, client, upstream *wire) {
		client.keepSending()
		upstream.until("its output is congested", (*eventloop.Stream).Congested)
		client.do(func(s *eventloop.Stream) { s.Reset(eventloop.CauseShutdown, nil) })
	})
	if after := looptest.Descriptors(t, ""); after > before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}
