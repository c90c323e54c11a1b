//go:build linux

package eventloop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func failing(*eventloop.Coroutine) (int, error) { return 0, errBoom }

func sleeping(co *eventloop.Coroutine) (struct{}, error) {
	return eventloop.Sleep(co, time.Hour).Await(co)
}

func (w *wire) spawn(body func(*eventloop.Coroutine, *eventloop.Stream) error) {
	w.do(func(s *eventloop.Stream) {
		eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) { return nil, body(co, s) })
	})
}

func echoLines(co *eventloop.Coroutine, s *eventloop.Stream) error {
	for {
		line, err := s.ReadUntil(co, "\n", 10).Await(co)
		if err != nil {
			return fmt.Errorf("reading: %w", err)
		}
		s.Write(line)
	}
}

func TestAnErrorThatNobodyAwaitsResetsTheStreamAndNamesTheCoroutine(t *testing.T) {
	type conn struct{ *eventloop.Stream }
	for name, c := range map[string]struct {
		start  func(*eventloop.Stream)
		origin string
		err    error
	}{
		"plainly":          {func(s *eventloop.Stream) { eventloop.Go(s, failing) }, "failing", errBoom},
		"embedded":         {func(s *eventloop.Stream) { eventloop.Go(conn{s}, failing) }, "failing", errBoom},
		"within a timeout": {func(s *eventloop.Stream) { eventloop.WithTimeout(s, time.Hour, eventloop.Go(s, failing)) }, "failing", errBoom},
		"among all":        {func(s *eventloop.Stream) { eventloop.All(s, eventloop.NewFuture[int](s), eventloop.Go(s, failing)) }, "failing", errBoom},
		"timed out":        {func(s *eventloop.Stream) { eventloop.WithTimeout(s, 0, eventloop.Go(s, sleeping)) }, "sleeping", eventloop.ErrTimeout},
		"another stream's early end": {func(s *eventloop.Stream) {
			eventloop.Go(s, func(*eventloop.Coroutine) (int, error) { return 0, io.ErrUnexpectedEOF })
		}, "coroutine_error_test.go", io.ErrUnexpectedEOF},
		"a failure that wraps another's EOF": {func(s *eventloop.Stream) {
			eventloop.Go(s, func(*eventloop.Coroutine) (int, error) { return 0, fmt.Errorf("asking the database: %w", io.EOF) })
		}, "coroutine_error_test.go", io.EOF},
		"awaiting what was cancelled": {func(s *eventloop.Stream) {
			eventloop.Go(s, func(*eventloop.Coroutine) (int, error) { return 0, eventloop.ErrCanceled })
		}, "coroutine_error_test.go", eventloop.ErrCanceled},
	} {
		t.Run(name, func(t *testing.T) {
			loop, reports := looptest.StartReporting(t)
			w := overTCP.accepted(t, loop)
			w.do(func(s *eventloop.Stream) { s.WriteString("so far"); c.start(s) })
			w.expect([]byte("so far"))
			w.expectCut()
			w.expectCause(eventloop.CauseHandlerError)
			report := looptest.Receive(t, reports)
			wantIs(t, report, c.err)
			if failure, ok := errors.AsType[*eventloop.CoroutineError](report); !ok || !strings.Contains(failure.Origin, c.origin) {
				t.Errorf("the report %q does not name %s", report, c.origin)
			}
			wantEqual(t, len(reports), 0)
		})
	}
}

func TestACoroutineThatReturnsTheEndOfInputClosesInOrderWithNoReport(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		for _, input := range []string{"one\n", "one\ntw"} {
			w := over.accepted(t, looptest.Start(t))
			w.spawn(echoLines)
			w.sendAndEnd([]byte(input))
			w.expect([]byte("one\n"))
			w.expectEnd()
			w.expectCause(eventloop.CauseDone)
		}
	})
}

// ended returns a stream whose input has ended.
func ended(owner eventloop.Owner) *eventloop.Stream {
	near, far := eventloop.Pair(owner)
	far.CloseWrite()
	return near
}

func TestTheEndOfOtherInputIsAFailureThoughTheClientHasEndedItsOwn(t *testing.T) {
	for name, read := range map[string]func(*eventloop.Coroutine) error{
		"another stream": func(co *eventloop.Coroutine) error {
			_, err := ended(co).ReadBytes(co, 1).Await(co)
			return err
		},
		"in another coroutine": func(co *eventloop.Coroutine) error {
			_, err := eventloop.Go(co, func(co *eventloop.Coroutine) (int, error) {
				return ended(co).ReadWriter(co).Read(make([]byte, 1))
			}).Await(co)
			return err
		},
		"a job": func(co *eventloop.Coroutine) error {
			_, err := eventloop.RunInExecutor(co, nil, func(context.Context) (int, error) { return 0, io.ErrUnexpectedEOF }).Await(co)
			return err
		},
	} {
		for _, readsToEnd := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", ", readsToEnd), func(t *testing.T) {
				loop, reports := looptest.StartReporting(t)
				w := overTCP.accepted(t, loop)
				w.sendAndEnd([]byte("request"))
				w.spawn(func(co *eventloop.Coroutine, s *eventloop.Stream) error {
					if s.WaitPeerClose(co).Await(co); readsToEnd {
						io.ReadAll(s.ReadWriter(co))
					}
					s.WriteString("half a reply")
					return read(co)
				})
				w.expect([]byte("half a reply"))
				w.expectCut()
				w.expectCause(eventloop.CauseHandlerError)
				looptest.Receive(t, reports)
			})
		}
	}
}

func TestTheEndOfAStreamsOwnInputIsKnownThroughOtherFutures(t *testing.T) {
	for name, wrap := range map[string]func(*eventloop.Coroutine, pendingRead) error{
		"WithTimeout": func(co *eventloop.Coroutine, read pendingRead) error {
			return errorOf(eventloop.WithTimeout(co, time.Hour, read).Await(co))
		},
		"Shield": func(co *eventloop.Coroutine, read pendingRead) error {
			return errorOf(eventloop.Shield(co, read).Await(co))
		},
		"All": func(co *eventloop.Coroutine, read pendingRead) error {
			return errorOf(eventloop.All(co, read).Await(co))
		},
		"Go": func(co *eventloop.Coroutine, read pendingRead) error {
			return errorOf(eventloop.Go(co, read.Await).Await(co))
		},
		"Select": func(co *eventloop.Coroutine, read pendingRead) error {
			eventloop.Select(co, read, eventloop.Sleep(co, time.Hour)).Await(co)
			return errorOf(read.Result())
		},
		"before another failure": func(co *eventloop.Coroutine, read pendingRead) error {
			err := errorOf(read.Await(co))
			eventloop.Go(co, failing).Await(co)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := overTCP.accepted(t, looptest.Start(t))
			w.do(func(s *eventloop.Stream) {
				eventloop.WithTimeout(s, time.Hour, eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
					return nil, wrap(co, s.ReadBytes(co, 1))
				}))
			})
			succeed(t, w.endOutput())
			w.expectEnd()
			w.expectCause(eventloop.CauseDone)
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestAReadOverItsLimitIsTheCauseOfTheResetAndIsNotReported(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t)) // which fails the test on a report
	w.spawn(echoLines)
	w.send([]byte("a line that is too long\n"))
	w.expectCut()
	w.expectCause(eventloop.CauseTooLarge)
}

func TestTheStreamOutlivesACoroutineThatIsAwaitedOrCancelledOrSucceeds(t *testing.T) {
	w := overTCP.accepted(t, looptest.Start(t)).echo()
	_, err := looptest.Await(t, w.loop, func() *eventloop.Future[int] {
		eventloop.Go(w.stream, sleeping).Cancel()
		eventloop.WithTimeout(w.stream, time.Hour, eventloop.Go(w.stream, sleeping)).Cancel()
		eventloop.Go(w.stream, func(*eventloop.Coroutine) (int, error) { return 0, nil })
		return eventloop.Go(w.stream, failing)
	})
	wantIs(t, err, errBoom)
	w.roundTrip()
}

func TestAnErrorThatNobodyAwaitsClosesAFlow(t *testing.T) {
	st := newStepper(t)
	socket, err := eventloop.ListenDatagrams(st.loop, "udp", "127.0.0.1:0", func(*eventloop.Flow) {})
	succeed(t, err)
	f, err := eventloop.Dialer{}.ConnectFlow(st.loop, socket.Addr())
	succeed(t, err)
	eventloop.Go(f, failing)
	wantIs(t, st.takeReport(), errBoom)
	cause, _ := f.Cause()
	wantEqual(t, cause, eventloop.CauseHandlerError)
}
