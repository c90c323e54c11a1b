//go:build linux

package eventloop_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestEncodingJSONWorksOnAStream(t *testing.T) {
	eachStream(t, func(_ *testing.T, w *wire) {
		w.spawn(func(co *eventloop.Coroutine, s *eventloop.Stream) error {
			rw := s.ReadWriter(co)
			for in, out := json.NewDecoder(rw), json.NewEncoder(rw); ; {
				var pair struct{ A, B int }
				if err := in.Decode(&pair); err != nil {
					return err
				}
				out.Encode(pair.A + pair.B)
			}
		})
		w.send([]byte(`{"a":1,"b":2} {"a":3`))
		w.expect([]byte("3\n"))
		w.sendAndEnd([]byte(`0,"b":4}`))
		w.expect([]byte("34\n"))
		w.expectEnd()
	})
}

func TestACoroutinesWriteWaitsForThePeerAndFailsOnceOutputHasEnded(t *testing.T) {
	w, results := overTCP.accepted(t, looptest.Start(t)), make(chan error, 2)
	w.spawn(func(co *eventloop.Coroutine, s *eventloop.Stream) error {
		_, err := s.ReadWriter(co).Write(noise())
		results <- err
		s.CloseWrite()
		_, err = s.ReadWriter(co).Write([]byte("more"))
		results <- err
		return nil
	})
	w.until("output waits", (*eventloop.Stream).Congested)
	wantEqual(t, len(results), 0)
	w.expect(noise())
	w.expectEnd()
	succeed(t, looptest.Receive(t, results))
	wantIs(t, looptest.Receive(t, results), syscall.EPIPE)
}

func TestACoroutineWhosePeerTakesAllThatItWritesLetsOthersRun(t *testing.T) {
	const pieces = 100
	w, writtenFirst := overTCP.accepted(t, looptest.Start(t)), make(chan int, 1)
	w.spawn(func(co *eventloop.Coroutine, s *eventloop.Stream) error {
		written := 0
		eventloop.CallSoon(s.Loop(), func() { writtenFirst <- written })
		for out := s.ReadWriter(co); written < pieces; written++ {
			out.Write([]byte("x"))
			time.Sleep(50 * time.Microsecond)
		}
		s.Close()
		return nil
	})
	w.expect(bytes.Repeat([]byte("x"), pieces))
	if n := looptest.Receive(t, writtenFirst); n > 10 {
		t.Errorf("a callback waited for %d slow writes", n)
	}
}

func (w *wire) netConn() net.Conn {
	conn := looptest.Get(w.t, w.loop, w.stream.NetConn)
	conn.SetDeadline(time.Now().Add(looptest.Patience))
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestANetConnPassesNettest(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	nettest.TestConn(t, func() (near, far net.Conn, stop func(), err error) {
		accepted := make(chan net.Conn, 1)
		address := overTCP.listen(t, loop, func(s *eventloop.Stream) { accepted <- s.NetConn() })
		s, err := dialFrom(t, loop, eventloop.Dialer{}, "tcp", address)
		if err != nil {
			return nil, nil, nil, err
		}
		near, far = looptest.Receive(t, accepted), looptest.Get(t, loop, s.NetConn)
		return near, far, func() { near.Close(); far.Close() }, nil
	})
}

func TestANetConnReadsWhileItsWriteWaitsAndClosesEachHalfByItself(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t))
		conn := w.netConn()
		written := inBackground(func() error {
			if _, err := conn.Write(noise()); err != nil {
				return err
			}
			return conn.(interface{ CloseWrite() error }).CloseWrite()
		})
		w.sendAndEnd(noise())
		got, err := io.ReadAll(conn)
		succeed(t, err)
		sameBytes(t, got, noise())
		w.expect(noise())
		w.expectEnd()
		succeed(t, looptest.Receive(t, written))
		_, err = conn.Write([]byte("more"))
		wantIs(t, err, syscall.EPIPE)
	})
}

func TestANetConnHasItsAddressesAndTellsAResetFromAnEnd(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	conn := w.netConn()
	wantEqual(t, conn.RemoteAddr().String(), w.peer.LocalAddr().String())
	wantEqual(t, conn.LocalAddr().String(), w.peer.RemoteAddr().String())
	w.send([]byte("half"))
	w.reset()
	got, err := io.ReadAll(conn)
	wantEqual(t, string(got), "half")
	wantIs(t, err, syscall.ECONNRESET)
	_, err = conn.Write(got)
	wantIs(t, err, net.ErrClosed)
}

func TestANetConnThatIsNotReadHoldsItsPeerBack(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t))
	w.netConn()
	w.peer.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	_, err := w.peer.Write(noise())
	wantIs(t, err, os.ErrDeadlineExceeded)
}

func TestANetConnThatGivesUpOnAWriteIsResetAndReleased(t *testing.T) {
	for name, giveUp := range map[string]func(net.Conn, <-chan error){
		"at a deadline": func(conn net.Conn, written <-chan error) { conn.SetWriteDeadline(time.Now()); <-written },
		"by Close":      func(net.Conn, <-chan error) {},
	} {
		t.Run(name, func(t *testing.T) {
			w := overTCP.accepted(t, looptest.Start(t))
			w.do(func(s *eventloop.Stream) {
				s.Loop().SetAbortPatience(time.Millisecond)
				s.FilterOutput(eventloop.Filter{Allow: func() (int, time.Duration) { return 0, time.Hour }})
			})
			conn := w.netConn()
			written := inBackground(func() error { return errorOf(conn.Write(noise())) })
			w.until("output waits", (*eventloop.Stream).Congested)
			giveUp(conn, written)
			succeed(t, conn.Close())
			w.expectCause(eventloop.CauseHandlerError)
			w.expectCut()
		})
	}
}

// A Unix socket, once full, stays so until its peer reads.
func TestANetConnThatGivesUpOnAFlushIsReleased(t *testing.T) {
	w := overUnix.accepted(t, looptest.Start(t))
	w.do(func(s *eventloop.Stream) { s.Loop().SetAbortPatience(time.Millisecond) })
	conn := w.netConn()
	failed := inBackground(func() (err error) {
		for err == nil {
			err = cmp.Or(errorOf(conn.Write(noise()[:1000])), conn.(interface{ Flush() error }).Flush())
		}
		return err
	})
	w.until("the socket is full", (*eventloop.Stream).Congested)
	succeed(t, conn.Close())
	wantIs(t, looptest.Receive(t, failed), net.ErrClosed)
	w.expectCause(eventloop.CauseHandlerError)
}

func TestANetConnsCloseDeliversThoughItsLoopIsClosedRightAfter(t *testing.T) {
	st := newStepper(t)
	var conn net.Conn
	ln, err := eventloop.Listen(st.loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) { conn = s.NetConn() })
	succeed(t, err)
	peer := netDial(t, "tcp", ln.Addr().String())
	st.runUntil("the client is accepted", func() bool { return conn != nil })

	_, err = conn.Write([]byte("goodbye"))
	succeed(t, errors.Join(err, conn.Close()))
	st.loop.Close()
	got, err := io.ReadAll(peer)
	succeed(t, err)
	wantEqual(t, string(got), "goodbye")
}

func TestRunOnReturnsTheOutcomeOrCancelsWithItsContext(t *testing.T) {
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	_, err := eventloop.RunOn(t.Context(), loop, failing)
	wantIs(t, err, errBoom)

	ctx, cancel := context.WithCancel(t.Context())
	unwound := make(chan struct{})
	_, err = eventloop.RunOn(ctx, loop, func(co *eventloop.Coroutine) (struct{}, error) {
		defer close(unwound)
		cancel()
		return sleeping(co)
	})
	wantIs(t, err, context.Canceled)
	looptest.Receive(t, unwound)

	_, err = eventloop.RunOn(t.Context(), loop, func(co *eventloop.Coroutine) (struct{}, error) {
		loop.Stop()
		return sleeping(co)
	})
	wantIs(t, err, eventloop.ErrCanceled)
	stop()
	_, err = eventloop.RunOn(t.Context(), loop, sleeping)
	wantIs(t, err, eventloop.ErrCanceled)
}

func TestAGoroutineCompletesAFuture(t *testing.T) {
	got, err := eventloop.RunOn(t.Context(), looptest.Start(t), func(co *eventloop.Coroutine) (int, error) {
		f := eventloop.NewFuture[int](co)
		go f.PostResult(7, nil)
		return f.Await(co)
	})
	succeed(t, err)
	wantEqual(t, got, 7)
}
