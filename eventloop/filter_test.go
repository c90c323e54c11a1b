//go:build linux

package eventloop_test

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

var hexing = eventloop.Filter{
	Data: func(p []byte) []byte { return hex.AppendEncode(nil, p) },
	End:  func() []byte { return []byte("$") },
}

func TestFiltersChangeBothDirectionsOfARelay(t *testing.T) {
	eachPairing(t, func(_ *testing.T, client, upstream *wire) {
		client.do(func(s *eventloop.Stream) {
			s.FilterInput(hexing)
			s.FilterOutput(hexing)
		})
		sent := noise()[:1<<20]
		want := append(hex.AppendEncode(nil, sent), '$')
		client.sendAndEnd(sent)
		upstream.expect(want)
		upstream.expectEnd()
		upstream.sendAndEnd(sent)
		client.expect(want)
		client.expectEnd()
		client.expectCause(eventloop.CauseDone)
	})
}

func TestAFilterStartsWithWhatWasNotConsumedOrWritten(t *testing.T) {
	upper := eventloop.Filter{Data: bytes.ToUpper}
	eachStream(t, func(_ *testing.T, w *wire) {
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
				s.FilterInput(upper)
				s.FilterInput(hexing)
				s.WriteString("early ")
				s.FilterOutput(upper)
				s.SetReceiver(echoing)
				return 1
			}))
		})
		w.sendAndEnd([]byte("#jo"))
		w.expect([]byte("early 4A4F$"))
		w.expectEnd()
	})
}

func TestAFilterAddedAtTheEndOfInputStillGetsIt(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t))
		w.sendAndEnd([]byte("jo"))
		_, err := looptest.Await(t, w.loop, func() *eventloop.Future[[]byte] { return w.stream.ReadBytes(w.stream, 3) })
		if err == nil {
			t.Fatal("read three bytes of two")
		}
		w.do(func(s *eventloop.Stream) { s.FilterInput(hexing) })
		w.echo().expect([]byte("6a6f$"))
		w.expectEnd()
	})
}

func TestFiltersBeforeTLSSeeRecordsAndThoseAfterItPlaintext(t *testing.T) {
	w := beforeHandshake(t, looptest.Start(t))
	var seen [4][]byte
	tapInto := func(i int) eventloop.Filter {
		return eventloop.Filter{Data: func(p []byte) []byte { seen[i] = append(seen[i], p...); return p }}
	}
	w.do(func(s *eventloop.Stream) { s.FilterInput(tapInto(0)); s.FilterOutput(tapInto(1)) })
	w.secured().do(func(s *eventloop.Stream) { s.FilterInput(tapInto(2)); s.FilterOutput(tapInto(3)) })
	w.echo().roundTrip()
	w.do(func(s *eventloop.Stream) {
		if int64(len(seen[0])) != s.BytesIn() || int64(len(seen[1])) != s.BytesOut() || string(seen[2]) != "ping" || string(seen[3]) != "ping" {
			t.Errorf("below TLS %d bytes in and %d out, above it %q and %q", len(seen[0]), len(seen[1]), seen[2], seen[3])
		}
	})
}

// pacing allows burst bytes each millisecond or so, and counts what it has passed.
func pacing(t *testing.T, burst int, passed *int) eventloop.Filter {
	left := burst
	return eventloop.Filter{
		Allow: func() (int, time.Duration) {
			if left == 0 {
				left = burst
				return 0, time.Millisecond
			}
			return left, 0
		},
		Data: func(p []byte) []byte {
			if left, *passed = left-len(p), *passed+len(p); left < 0 {
				t.Errorf("Data got %d bytes more than were allowed", -left)
			}
			return p
		},
	}
}

func TestAFilterThatDelaysLeavesTheRestInTheKernel(t *testing.T) {
	const burst, total = 5000, 300 << 10
	eachPairing(t, func(t *testing.T, client, upstream *wire) {
		var in, out, mostHeld int
		client.do(func(s *eventloop.Stream) {
			s.FilterInput(pacing(t, burst, &in))
			s.FilterOutput(pacing(t, burst, &out))
			eventloop.CallEvery(s, time.Millisecond, func() { mostHeld = max(mostHeld, s.Held()+upstream.stream.Held()) })
		})
		client.sendAndEnd(noise()[:total])
		upstream.sendAndEnd(noise()[:total])
		received := inBackground(func() error { upstream.expect(noise()[:total]); return nil })
		client.expect(noise()[:total])
		client.expectEnd()
		succeed(t, looptest.Receive(t, received))
		client.expectCause(eventloop.CauseDone)
		limit := 16 << 10
		if client.over.secure || upstream.over.secure {
			limit = 144 << 10 // records are read whole, and each TLS stream may hold two
		}
		if in != total || out != total || mostHeld > limit {
			t.Errorf("%d bytes passed in and %d out, and %d were held at once", in, out, mostHeld)
		}
	})
}

func TestAFilterThatAllowsNothingLetsTheLoopSleepUntilItIsRemoved(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t)).echo()
		var removers []func()
		w.do(func(s *eventloop.Stream) {
			shut := eventloop.Filter{Allow: func() (int, time.Duration) { return 0, time.Hour }}
			removers = append(removers, s.FilterInput(shut), s.FilterOutput(shut))
		})
		w.sendAndEnd([]byte("ping"))
		w.until("the FIN has come", (*eventloop.Stream).PeerClosed)
		for _, remove := range removers {
			expectRest(t, w.loop)
			if len(w.closed) > 0 {
				t.Fatal("the input went past the filter")
			}
			looptest.Do(t, w.loop, remove)
		}
		w.expect([]byte("ping"))
		w.expectEnd()
	})
}

func TestBytesAreSplicedWhileNoFilterNeedsThem(t *testing.T) {
	client, upstream := relayed(t, overTCP, overTCP, false)
	var remove func()
	client.do(func(s *eventloop.Stream) {
		remove = s.FilterInput(eventloop.Filter{Data: bytes.Clone})
		upstream.stream.FilterInput(eventloop.Filter{Data: bytes.Clone}) // the other direction
		remove()
	})
	congestSplice(client, upstream)
}

func TestAPanicInAFilterCostsOneStream(t *testing.T) {
	loop, reports := looptest.StartReporting(t)
	for _, add := range []func(*eventloop.Stream, eventloop.Filter) func(){(*eventloop.Stream).FilterInput, (*eventloop.Stream).FilterOutput} {
		w := overTCP.accepted(t, loop).echo()
		w.do(func(s *eventloop.Stream) { add(s, eventloop.Filter{Data: func([]byte) []byte { panic("oops") }}) })
		w.send([]byte("x"))
		w.expectCut()
		w.expectCause(eventloop.CausePanic)
		expectPanicReport(t, reports, "Data")
	}
}

func TestDetachHandsBackWhatAFilterHasNotSeen(t *testing.T) {
	w, _ := overTCP.lent(t, looptest.Start(t))
	unread := make(chan []byte, 1)
	w.do(func(s *eventloop.Stream) {
		s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
			s.FilterInput(hexing)
			s.Loop().Host().Detach(s, func(rest []byte) { unread <- rest })
			return 1
		}))
	})
	w.send([]byte("#peeked"))
	sameBytes(t, looptest.Receive(t, unread), []byte("peeked"))
}

func TestInputResumesWhenTheLastPartyLetsGo(t *testing.T) {
	eachTransport(t, func(t *testing.T, over transport) {
		w := over.accepted(t, looptest.Start(t))
		var parties [2]*eventloop.Future[int]
		w.do(func(s *eventloop.Stream) {
			for i := range parties {
				parties[i] = eventloop.NewFuture[int](s)
				s.PauseWhile(parties[i])
			}
		})
		input := w.collect()
		w.sendAndEnd([]byte("ping"))
		w.until("the FIN has come", (*eventloop.Stream).PeerClosed)
		for _, party := range parties {
			expectRest(t, w.loop)
			w.do(func(*eventloop.Stream) {
				if len(input.data) > 0 {
					t.Error("input came during a pause")
				}
				party.SetResult(0)
			})
		}
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("ping"))
	})
}

func TestShortWritesOfOneTurnShareRecords(t *testing.T) {
	w := overTLS.accepted(t, looptest.Start(t))
	before := looptest.Get(t, w.loop, w.stream.BytesOut)
	w.do(func(s *eventloop.Stream) {
		for i := range 1000 {
			s.Write(noise()[20*i:][:20])
		}
	})
	w.expect(noise()[:20_000])
	const overhead = 22 // of a record in TLS 1.3
	if w.peer.(*tls.Conn).ConnectionState().Version != tls.VersionTLS13 {
		t.Fatal("this is not TLS 1.3")
	}
	// crypto/tls starts with records of one packet, and lets them grow.
	if records := (looptest.Get(t, w.loop, w.stream.BytesOut) - before - 20_000) / overhead; records > 6 {
		t.Errorf("1,000 writes made %d records", records)
	}
}

func TestARelayGoesOnWhileOneReceiverIsReplaced(t *testing.T) {
	client, upstream := relayed(t, overTCP, overTCP, false)
	upstream.do(func(s *eventloop.Stream) {
		s.SetReceiver(onData(func(s *eventloop.Stream, _ []byte) int {
			eventloop.Relay(client.stream, s)
			return 0
		}))
	})
	client.sendAndEnd(noise())
	upstream.expect(noise()[:1<<20])
	upstream.send([]byte("first"))
	client.expect([]byte("first"))
	upstream.expect(noise()[1<<20:])
}
