//go:build linux

package eventloop_test

import (
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestOptionalDialsLeaveHalfTheBudgetAndTheClientsOwnSpare(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const budget = 40
	loop, address := looptest.Start(t), netListen(t, "unix", overUnix.freeAddress()).Addr().String()
	optional := eventloop.Dialer{Optional: true}
	leaveRoomFor(t, budget)
	client := overTCP.accepted(t, loop)
	client.do(func(s *eventloop.Stream) { s.ExpectDial(true) })
	used, spares := eventloop.BudgetUsed()
	wantEqual(t, spares, 1)

	for {
		_, err := looptest.Await(t, loop, func() *eventloop.Future[*eventloop.Stream] {
			return optional.Dial(client.stream, "unix", address)
		})
		if err != nil {
			wantIs(t, err, syscall.EMFILE)
			break
		}
	}
	usedNow, sparesNow := eventloop.BudgetUsed()
	wantEqual(t, sparesNow, 1)
	if usedNow == used || usedNow > budget/2 {
		t.Errorf("optional dials took the budget of %d from %d to %d", budget, used, usedNow)
	}
	_, err := dialFrom(t, loop, eventloop.Dialer{}, "unix", address)
	succeed(t, err)
}
