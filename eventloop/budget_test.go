//go:build linux

package eventloop_test

import (
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// leaveRoomFor lowers the limit, so that the budget is the given size.
func leaveRoomFor(t *testing.T, budget int) {
	const reserve = 32
	limit := uint64(looptest.Descriptors(t, "") + reserve + budget)
	succeed(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	looptest.Eventually(t, "the budget has been measured", func() bool { return eventloop.MeasureBudget() == budget })
}

func TestDialsWaitInOrderForDescriptorsAndLeaveTheReserve(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const budget, dials, cancelled = 40, 50, 42
	loop, address := looptest.Start(t), netListen(t, "unix", overUnix.freeAddress()).Addr().String()
	leaveRoomFor(t, budget)
	var futures []*eventloop.Future[*eventloop.Stream]
	connected := make(chan int, dials)
	looptest.Do(t, loop, func() {
		for i := range dials {
			futures = append(futures, eventloop.Dialer{}.Dial(loop, "unix", address))
			futures[i].AddDoneCallback(func(_ *eventloop.Stream, err error) {
				if err == nil {
					connected <- i
				}
			})
		}
		futures[cancelled].Cancel()
	})
	for range budget {
		looptest.Receive(t, connected)
	}
	expectRest(t, loop)
	wantEqual(t, len(connected), 0)

	for i := budget; i < dials; i++ {
		if i != cancelled {
			looptest.Do(t, loop, func() {
				s, _ := futures[i-budget].Result()
				s.Reset(eventloop.CauseShutdown, nil)
			})
			wantEqual(t, looptest.Receive(t, connected), i)
		}
	}
}

func TestUDPTakesAtMostHalfOfTheBudget(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const budget = 64
	leaveRoomFor(t, budget)
	taken := 0
	for eventloop.TakeForDatagrams() {
		_, err := syscall.Dup(0)
		succeed(t, err)
		taken++
	}
	if taken < budget/3 || taken > budget/2 {
		t.Errorf("UDP got %d of %d descriptors", taken, budget)
	}
}

func TestPipesTakeOnlySpareDescriptors(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const budget = 40
	loop, address := looptest.Start(t), netListen(t, "unix", overUnix.freeAddress()).Addr().String()
	client, upstream := relayOn(t, loop, overTCP, overTCP)
	client.do(func(s *eventloop.Stream) { s.ExpectDial(false) })
	leaveRoomFor(t, budget)
	for range budget / 2 {
		_, err := dialFrom(t, loop, eventloop.Dialer{}, "unix", address)
		succeed(t, err)
	}
	before := looptest.Descriptors(t, "pipe")
	client.sendAndEnd(noise())
	upstream.expect(noise())
	wantEqual(t, looptest.Descriptors(t, "pipe"), before)
}

func TestEveryDescriptorGoesBackToTheBudget(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	dead, hanging := refusing(t).String(), jammed(t, "tcp", "127.0.0.1:0").Addr().String()
	alive, full := netListen(t, "tcp", "127.0.0.1:0").Addr().String(), jammed(t, "unix", overUnix.freeAddress()).Addr().String()
	ignore := func(*eventloop.Stream, error) {}
	for _, c := range []struct {
		name   string
		serve  func(*eventloop.Stream)
		counts int
	}{
		{"a client that is served", func(s *eventloop.Stream) { s.SetReceiver(echoing) }, 1},
		{"one that is being routed", func(s *eventloop.Stream) { s.ExpectDial(true); s.SetReceiver(echoing) }, 2},
		{"one that has its upstream", func(s *eventloop.Stream) { eventloop.Dialer{}.Dial(s, "tcp", alive).AddDoneCallback(ignore) }, 2},
		{"one whose dial failed", func(s *eventloop.Stream) { eventloop.Dialer{}.Dial(s, "tcp", dead).AddDoneCallback(ignore) }, 2},
		{"one that a coroutine reads", func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) ([]byte, error) { return s.ReadBytes(co, 1).Await(co) })
		}, 1},
		{"one that is only written to", func(s *eventloop.Stream) { eventloop.CallSoon(s, func() { s.WriteString("news") }) }, 1},
		{"one that waits for its upstream's address", func(s *eventloop.Stream) { eventloop.Go(s, sleeping) }, 2},
		{"one whose coroutine means to dial", func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) ([]byte, error) { s.ExpectDial(true); return s.ReadBytes(co, 1).Await(co) })
		}, 2},
		{"one whose coroutine owns the dial", func(s *eventloop.Stream) {
			eventloop.Go(s, func(co *eventloop.Coroutine) (*eventloop.Stream, error) {
				return eventloop.Dialer{}.Dial(co, "tcp", hanging).Await(co)
			})
		}, 2},
		{"one with two dials pending", func(s *eventloop.Stream) {
			eventloop.Dialer{}.Dial(s, "tcp", hanging).AddDoneCallback(ignore)
			eventloop.Dialer{}.Dial(s, "unix", full).AddDoneCallback(ignore)
		}, 3},
	} {
		accepted := make(chan *eventloop.Stream, 1)
		netDial(t, "tcp", overTCP.listen(t, loop, func(s *eventloop.Stream) { c.serve(s); accepted <- s }))
		s := looptest.Receive(t, accepted)
		expectRest(t, loop)
		if used, _ := eventloop.BudgetUsed(); used != c.counts {
			t.Errorf("%s counts as %d, want %d", c.name, used, c.counts)
		}
		looptest.Do(t, loop, func() { s.Reset(eventloop.CauseShutdown, nil) })
		looptest.Eventually(t, "the descriptors of "+c.name+" are back", func() bool {
			used, spares := eventloop.BudgetUsed()
			return used == 0 && spares == 0 && eventloop.FurtherDials() == 0
		})
	}
	client, upstream := relayOn(t, loop, overTCP, overTCP)
	client.sendAndEnd(noise())
	upstream.expect(noise())
	stop()
	if used, spares := eventloop.BudgetUsed(); used != 0 || spares != 0 {
		t.Errorf("a closed loop leaves %d descriptors counted, and %d spares", used, spares)
	}
}

func TestAClientThatCannotBeAdoptedAsksPoolsForTheirDescriptors(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	loop := looptest.Start(t)
	conn := netDial(t, "tcp", netListen(t, "tcp", "127.0.0.1:0").Addr().String()).(syscall.Conn)
	leaveRoomFor(t, 40)
	_, err := looptest.Await(t, loop, func() *eventloop.Future[struct{}] {
		short := eventloop.WaitShortage(loop)
		for refused := false; !refused; {
			refused = loop.Host().Adopt(conn, func(*eventloop.Stream) {}) != nil
		}
		return short
	})
	succeed(t, err)
}
