//go:build linux

package eventloop_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// slowWork is longer than the bulk queue's slice of a turn.
const slowWork = 300 * time.Microsecond

// startUploads has peers send at full speed to Receivers that are slower, and then call read. It returns once all are bulk streams.
func startUploads(t *testing.T, over transport, loop *eventloop.Loop, count int, read func(upload int)) {
	var uploads []*wire
	for i := range count {
		w := over.accepted(t, loop)
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int {
				time.Sleep(slowWork)
				read(i)
				return len(in)
			}))
		})
		uploads = append(uploads, w)
	}
	for _, w := range uploads {
		w.keepSending()
	}
	for _, w := range uploads {
		w.until("the upload is under way", func(s *eventloop.Stream) bool { return s.BytesIn() > 2*eventloop.ReadSize })
	}
}

func TestAQuietStreamGoesAheadOfBulkOnes(t *testing.T) {
	for _, over := range []transport{overTCP, overTLS} {
		t.Run(over.name, func(t *testing.T) {
			const uploads = 16
			loop, reads := looptest.Start(t), 0
			quiet, answered := overTCP.accepted(t, loop), make(chan int, 1)
			startUploads(t, over, loop, uploads, func(int) { reads++ })

			var waits []int
			for range 11 {
				quiet.do(func(s *eventloop.Stream) {
					before := reads
					_, _ = quiet.peer.Write([]byte("x"))
					// The answer takes a callback, as most do, so both of the turn's queues are passed.
					s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int {
						eventloop.CallSoon(s, func() { answered <- reads - before })
						return len(in)
					}))
				})
				waits = append(waits, looptest.Receive(t, answered))
			}
			if slices.Sort(waits); waits[len(waits)/2] > 2 {
				t.Errorf("beside %d uploads, a byte waited for %v of their reads", uploads, waits)
			}
		})
	}
}

func TestBulkWorkTakesTurnsAndAFloodOfCallbacksCannotStarveIt(t *testing.T) {
	st := newStepper(t)
	owner, flooded := st.owner(), 0
	var flood func()
	flood = func() {
		flooded++
		time.Sleep(20 * time.Millisecond)
		eventloop.CallSoon(owner, flood)
	}
	eventloop.CallSoon(owner, flood)

	const jobs, pieces = 3, 60
	var order []int
	for job := range jobs {
		var piece func()
		piece = func() {
			for began := time.Now(); time.Since(began) < slowWork; {
				runtime.Gosched()
			}
			if order = append(order, job); len(order) == pieces {
				owner.Cancel()
			}
			eventloop.CallBulk(owner, piece)
		}
		eventloop.CallBulk(owner, piece)
	}
	st.runUntil("the jobs are done", owner.Done)
	wantEqual(t, order, slices.Repeat([]int{0, 1, 2}, pieces/jobs))
	if flooded > pieces/2 {
		t.Errorf("%d pieces took %d long turns: their share does not grow with the turn", pieces, flooded)
	}
}

func TestAStreamThatPausesAfterABurstIsQuietAgain(t *testing.T) {
	w := overUnix.accepted(t, looptest.Start(t))
	wasBulk := make(chan bool, 1)
	w.send(noise()[:64<<10])
	w.do(func(s *eventloop.Stream) {
		s.SetReceiver(onData(func(s *eventloop.Stream, in []byte) int {
			wasBulk <- s.IsBulk()
			return len(in)
		}))
	})
	if !looptest.Receive(t, wasBulk) {
		t.Error("a large read did not make it a bulk stream")
	}
	w.until("it is quiet", func(s *eventloop.Stream) bool { return !s.IsBulk() })
}

func TestABurstOfTimersOrCallbacksDoesNotHoldUpInput(t *testing.T) {
	const burst = 20_000
	for name, schedule := range map[string]func(eventloop.Owner, func()){
		"timers":    func(o eventloop.Owner, f func()) { eventloop.CallLater(o, 0, f) },
		"callbacks": func(o eventloop.Owner, f func()) { eventloop.CallSoon(o, f) },
	} {
		w, ran, ranBefore := overUnix.accepted(t, looptest.Start(t)), 0, make(chan int, 1)
		w.do(func(s *eventloop.Stream) {
			s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int { ranBefore <- ran; return len(in) }))
			for range burst {
				schedule(s, func() {
					if ran++; ran == 1 {
						_, _ = w.peer.Write([]byte("x"))
					}
				})
			}
		})
		if n := looptest.Receive(t, ranBefore); n > burst/10 {
			t.Errorf("input waited for %d %s", n, name)
		}
	}
}

func TestATimeoutComesAfterTheInputThatCameInTime(t *testing.T) {
	const clients = 700 // more than one poll returns
	loop, late := looptest.Start(t), 0
	accepted := make(chan *eventloop.Stream, 1)
	address := overUnix.listen(t, loop, func(s *eventloop.Stream) { accepted <- s })
	var peers []socket
	var streams []*eventloop.Stream
	for range clients {
		peers, streams = append(peers, netDial(t, "unix", address)), append(streams, looptest.Receive(t, accepted))
	}
	timedOut := make(chan struct{})
	looptest.Do(t, loop, func() {
		for _, peer := range peers {
			_, _ = peer.Write([]byte("x"))
		}
		for _, s := range streams {
			timeout := eventloop.CallLater(s, 0, func() { late++ })
			s.SetReceiver(onData(func(_ *eventloop.Stream, in []byte) int { timeout.Cancel(); return len(in) }))
		}
		eventloop.CallLater(loop, time.Millisecond, func() { close(timedOut) })
		time.Sleep(2 * time.Millisecond)
	})
	if looptest.Receive(t, timedOut); late > 0 {
		t.Errorf("%d of %d clients timed out with their input waiting", late, clients)
	}
}

func TestATimeoutComesAfterInputThatWaitsInTheBulkQueue(t *testing.T) {
	st := newStepper(t)
	served, servedFirst := 0, -1
	for range 5 {
		eventloop.CallBulk(st.loop, func() { served++; time.Sleep(slowWork) })
	}
	eventloop.CallLater(st.loop, 150*time.Millisecond, func() { servedFirst = served })
	time.Sleep(200 * time.Millisecond) // as if the process had been stopped
	st.runUntil("the timer has run", func() bool { return servedFirst >= 0 })
	wantEqual(t, servedFirst, 5)
}

func TestTimersRunThoughEveryPollIsFull(t *testing.T) {
	st := newStepper(t)
	_, alwaysWritable := osPipe(t)
	for range 300 {
		_, err := eventloop.Watch(st.loop, alwaysWritable, eventloop.Writable, func(eventloop.Events) {})
		succeed(t, err)
	}
	st.runUntil("the timer has run", eventloop.Sleep(st.loop, 5*time.Millisecond).Done)
}

func TestALoopsTableGrowsOnlyWithItsOwnDescriptors(t *testing.T) {
	loop := looptest.Start(t)
	for range 300 {
		osPipe(t)
	}
	for range 100 {
		w := overUnix.accepted(t, loop).echo()
		succeed(t, w.endOutput())
		w.expectCause(eventloop.CauseDone)
	}
	if size := looptest.Get(t, loop, loop.TableSize); size > 110 { // each has a listener too
		t.Errorf("the table has %d entries", size)
	}
}

func TestAStreamThatIsHeldBackStaysInTheBulkClass(t *testing.T) {
	client, upstream := relayed(t, overTCP, overTCP, true)
	client.keepSending()
	upstream.until("the upstream takes no more", func(s *eventloop.Stream) bool { return s.Congested() })
	expectRest(t, client.loop)
	time.Sleep(100 * time.Millisecond) // a pause, had it been the sender's
	client.do(func(s *eventloop.Stream) {
		if !s.IsBulk() {
			t.Error("its next large read would go ahead of quiet streams")
		}
	})
}
