//go:build linux

package eventloop_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// startAccepting begins a handshake, after which the stream echoes.
func (w *wire) startAccepting(config *tls.Config, timeout time.Duration) (outcome <-chan error) {
	result := make(chan error, 1)
	w.do(func(s *eventloop.Stream) {
		s.AcceptTLS(w.t.Context(), config, timeout).AddDoneCallback(func(_ *eventloop.Stream, err error) {
			s.SetReceiver(echoing)
			result <- err
		})
	})
	return result
}

// clientHello returns the one record with which a client opens.
func clientHello(t *testing.T) (record []byte) {
	wiretap := &tap{write: func(p []byte) (int, error) {
		record = slices.Clone(p)
		return 0, io.ErrClosedPipe
	}}
	if err := tls.Client(wiretap, localhostTLS()).Handshake(); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatal(err)
	}
	return record
}

func inRecordsOf(size int, message []byte) (records []byte) {
	for piece := range slices.Chunk(message, size) {
		records = append(append(records, 22, 3, 1, byte(len(piece)>>8), byte(len(piece))), piece...)
	}
	return records
}

func TestBytesThatComeWithTheEndOfAHandshakeAreDelivered(t *testing.T) {
	for _, size := range []int{1, 1 << 20} {
		w := beforeHandshake(t, looptest.Start(t))
		w.startAccepting(looptest.ServerTLS(), 0)
		client := tls.Client(w.tap, localhostTLS())
		var held []byte
		w.tap.write = func(hello []byte) (int, error) {
			w.tap.write = func(p []byte) (int, error) { held = append(held, p...); return len(p), nil }
			return w.socket.Write(hello)
		}
		_, err := client.Write(noise()[:size])
		succeed(t, err)
		sent := inBackground(func() error { _, err := w.socket.Write(held); return err })
		w.peer = client
		w.expect(noise()[:size])
		succeed(t, looptest.Receive(t, sent))
	}
}

func TestAClientMayLeaveAsSoonAsItHasSpoken(t *testing.T) {
	w := beforeHandshake(t, looptest.Start(t))
	input := &collector{ended: make(chan struct{})}
	w.do(func(s *eventloop.Stream) {
		s.AcceptTLS(t.Context(), looptest.ServerTLS(), 0).AddDoneCallback(func(*eventloop.Stream, error) { s.SetReceiver(input) })
	})
	release, config := func() {}, localhostTLS()
	config.VerifyConnection = func(tls.ConnectionState) error { release = hold(t, w.loop); return nil }
	w.peer = tls.Client(w.socket, config)
	w.send([]byte("fire and forget"))
	succeed(t, w.endOutput())
	w.reset()
	release()
	looptest.Receive(t, input.ended)
	sameBytes(t, input.data, []byte("fire and forget"))
}

func TestAHelloMayComeInAnyPieces(t *testing.T) {
	for _, cut := range []struct{ record, segment int }{{1 << 14, 1}, {1, 700}, {3, 7}, {500, 1 << 14}} {
		w := beforeHandshake(t, looptest.Start(t))
		w.tap.write = func(hello []byte) (int, error) {
			w.tap.write = nil
			sent := int64(0)
			for segment := range slices.Chunk(inRecordsOf(cut.record, hello[5:]), cut.segment) {
				if looptest.Get(t, w.loop, w.loop.RunningHandshakes) > 0 {
					t.Error("half a hello holds a goroutine")
				}
				w.send(segment)
				sent += int64(len(segment))
				w.until("it has been read", func(s *eventloop.Stream) bool { return s.BytesIn() == sent })
			}
			return len(hello), nil
		}
		outcome, config := w.startAccepting(looptest.ServerTLS(), looptest.Patience), localhostTLS()
		config.CurvePreferences = []tls.CurveID{tls.X25519} // a short hello
		client := tls.Client(w.tap, config)
		succeed(t, client.Handshake())
		succeed(t, looptest.Receive(t, outcome))
		w.peer = client
		w.roundTrip()
	}
}

func TestTLSStartsWhereThePlaintextEnded(t *testing.T) {
	w := beforeHandshake(t, looptest.Start(t))
	w.do(func(s *eventloop.Stream) {
		s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
			s.AcceptTLS(t.Context(), looptest.ServerTLS(), 0).AddDoneCallback(func(*eventloop.Stream, error) { s.SetReceiver(echoing) })
			return len("STARTTLS")
		}))
	})
	w.tap.write = func(hello []byte) (int, error) {
		w.tap.write = nil
		_, err := w.socket.Write(append([]byte("STARTTLS"), hello...))
		return len(hello), err
	}
	w.peer = tls.Client(w.tap, localhostTLS())
	w.roundTrip()
}

func TestHandshakesOfEveryShapeSucceed(t *testing.T) {
	shapes := map[string]func(server, client *tls.Config){
		"TLS 1.2":        func(_, client *tls.Config) { client.MaxVersion = tls.VersionTLS12 },
		"a second hello": func(server, _ *tls.Config) { server.CurvePreferences = []tls.CurveID{tls.CurveP384} },
		"a large hello": func(_, client *tls.Config) {
			client.NextProtos = slices.Repeat([]string{strings.Repeat("p", 200)}, 200)
		},
		"a client certificate": func(server, client *tls.Config) {
			server.ClientAuth, server.ClientCAs, client.Certificates = tls.RequireAndVerifyClientCert, client.RootCAs, server.Certificates
		},
	}
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			w, server, client := beforeHandshake(t, looptest.Start(t)), looptest.ServerTLS(), localhostTLS()
			shape(server, client)
			w.acceptTLS(server, client)
			w.echo().sendAndEnd(noise()[:stuck])
			w.expect(noise()[:stuck])
			w.expectEnd()
		})
	}
}

func TestABadHelloClosesTheStreamWithItsCause(t *testing.T) {
	for name, c := range map[string]struct {
		input []byte
		want  eventloop.Cause
	}{
		"nothing":   {nil, eventloop.CauseTLSError},
		"half":      {clientHello(t)[:100], eventloop.CauseTLSError},
		"no more":   {clientHello(t), eventloop.CauseTLSError},
		"HTTP":      {[]byte("GET / HTTP/1.1\r\n\r\n"), eventloop.CauseTLSError},
		"malformed": {inRecordsOf(100, []byte{1, 0, 0, 2, 7, 7}), eventloop.CauseTLSError},
		"endless":   {inRecordsOf(1000, append([]byte{1, 1, 0, 0}, noise()[:65_300]...)), eventloop.CauseTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			w := beforeHandshake(t, looptest.Start(t))
			outcome := w.startAccepting(looptest.ServerTLS(), 0)
			w.send(c.input)
			succeed(t, w.socket.CloseWrite())
			if looptest.Receive(t, outcome) == nil {
				t.Error("the handshake succeeded")
			}
			w.expectCause(c.want)
		})
	}
}

func TestARefusedClientIsToldWhy(t *testing.T) {
	w, server, client := beforeHandshake(t, looptest.Start(t)), looptest.ServerTLS(), localhostTLS()
	server.MinVersion, client.MaxVersion = tls.VersionTLS13, tls.VersionTLS12
	w.startAccepting(server, 0)
	if err := tls.Client(w.socket, client).Handshake(); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Errorf("the client's error is %v", err)
	}
	w.expectCause(eventloop.CauseTLSError)
}

func TestAClientThatStallsCannotHoldAHandshakeOpen(t *testing.T) {
	t.Parallel()
	loop, hello := looptest.Start(t), clientHello(t)
	outcomes := map[*wire]<-chan error{}
	for _, over := range []transport{overTCP, overUnix} {
		for _, said := range [][]byte{nil, hello[:20], hello} {
			w := over.accepted(t, loop)
			w.send(said)
			outcomes[w] = w.startAccepting(looptest.ServerTLS(), 200*time.Millisecond)
		}
	}
	for w, outcome := range outcomes {
		if err := looptest.Receive(t, outcome); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the handshake ended with %v", err)
		}
		w.expectCause(eventloop.CauseHandshakeTimeout)
	}
}

func TestTheHandshakesTimerEndsWithIt(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	w, passed := beforeHandshake(t, looptest.Start(t)), make(chan struct{})
	w.startAccepting(looptest.ServerTLS(), timeout)
	w.do(func(s *eventloop.Stream) { eventloop.CallLater(s.Loop(), timeout, func() { close(passed) }) })
	w.peer = tls.Client(w.socket, localhostTLS())
	w.roundTrip()
	looptest.Receive(t, passed)
	w.roundTrip()
}

// blockedOnACertificate returns a connection whose GetCertificate waits for the handshake's end, and then says so.
func blockedOnACertificate(t *testing.T, loop *eventloop.Loop) (w *wire, released <-chan struct{}) {
	events := make(chan struct{}, 2)
	w = beforeHandshake(t, loop)
	w.startAccepting(&tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		events <- struct{}{}
		<-hello.Context().Done()
		events <- struct{}{}
		return nil, context.Canceled
	}}, time.Hour)
	w.send(clientHello(t))
	looptest.Receive(t, events)
	return w, events
}

func TestABlockedCertificateDelaysNobodyAndEndsWithItsClient(t *testing.T) {
	t.Parallel()
	loop := looptest.Start(t)
	blocked, released := blockedOnACertificate(t, loop)
	overTLS.accepted(t, loop).echo().roundTrip()
	blocked.reset()
	looptest.Receive(t, released)
	blocked.expectCause(eventloop.CauseReset)
}

func TestAtTheCapTheOldestHandshakeMakesRoom(t *testing.T) {
	loop := looptest.Start(t)
	looptest.Do(t, loop, func() { loop.LimitHandshakes(2) })
	oldest, released := blockedOnACertificate(t, loop)
	younger, _ := blockedOnACertificate(t, loop)
	for range 3 {
		overTLS.accepted(t, loop).echo().roundTrip()
	}
	oldest.expectCause(eventloop.CauseOverLimit)
	looptest.Receive(t, released)
	if looptest.Get(t, loop, younger.stream.Closed) {
		t.Error("finished handshakes count towards the cap")
	}
}

func TestAPanicInTheConfigCostsOneStream(t *testing.T) {
	loop, reports := looptest.StartReporting(t)
	w := beforeHandshake(t, loop)
	w.startAccepting(&tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("oops") }}, 0)
	w.send(clientHello(t))
	w.expectCause(eventloop.CausePanic)
	expectPanicReport(t, reports, "GetCertificate")
	overTLS.accepted(t, loop).echo().roundTrip()
}

func TestCancellingAHandshakeCutsTheStream(t *testing.T) {
	w := beforeHandshake(t, looptest.Start(t))
	w.do(func(s *eventloop.Stream) { s.ConnectTLS(t.Context(), localhostTLS(), 0).Cancel() })
	w.expectCause(eventloop.CauseTLSError)
}

func TestTLSInsideTLSIsRefused(t *testing.T) {
	w := overTLS.accepted(t, looptest.Start(t))
	if looptest.Receive(t, w.startAccepting(looptest.ServerTLS(), 0)) == nil {
		t.Error("the handshake succeeded")
	}
	w.expectCause(eventloop.CauseTLSError)
}
