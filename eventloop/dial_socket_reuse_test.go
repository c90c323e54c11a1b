//go:build linux

package eventloop_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// A redial dials one server again and again.
type redial struct {
	t      *testing.T
	loop   *eventloop.Loop
	server net.Listener
}

func newRedial(t *testing.T) redial {
	loop := looptest.Start(t)
	looptest.Do(t, loop, loop.KeepSpentSockets)
	return redial{t, loop, netListen(t, "tcp", "127.0.0.1:0")}
}

// dial also returns the inode, which tells a socket from another that has its descriptor's number.
func (r redial) dial(dialer eventloop.Dialer) (w *wire, inode uint64) {
	s, err := dialFrom(r.t, r.loop, dialer, "tcp", r.server.Addr().String())
	succeed(r.t, err)
	var stat unix.Stat_t
	succeed(r.t, unix.Fstat(s.Descriptor(), &stat))
	return overTCP.newWire(r.t, s, netAccept(r.t, r.server)).echo(), stat.Ino
}

// spend ends a connection in order, our side first.
func spend(w *wire) {
	w.do((*eventloop.Stream).CloseWrite)
	w.expectEnd()
	succeed(w.t, w.endOutput())
	w.expectCause(eventloop.CauseDone)
}

func TestASocketThatIsUsedAgainIsAsGoodAsNew(t *testing.T) {
	r := newRedial(t)
	w, first := r.dial(eventloop.Dialer{})
	for range 3 {
		w.roundTrip()
		spend(w)
		var inode uint64
		w, inode = r.dial(eventloop.Dialer{})
		wantEqual(t, inode, first)
	}
	w.sendAndEnd(noise())
	w.expect(noise())
	w.expectEnd()
}

func TestASocketIsUsedAgainOnlyIfNothingOfItsLastConnectionMatters(t *testing.T) {
	bound := eventloop.Dialer{LocalAddrs: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.2:0")}}
	for name, test := range map[string]struct {
		first, second eventloop.Dialer
		end           func(*redial, *wire)
	}{
		"it was bound":     {first: bound, end: func(_ *redial, w *wire) { spend(w) }},
		"it must be bound": {second: bound, end: func(_ *redial, w *wire) { spend(w) }},
		"another peer": {end: func(r *redial, w *wire) {
			spend(w)
			r.server = netListen(r.t, "tcp", "127.0.0.1:0")
		}},
		"it carried much": {end: func(_ *redial, w *wire) {
			w.send(noise()[:20<<10])
			w.expect(noise()[:20<<10])
			spend(w)
		}},
		"it was reset": {end: func(_ *redial, w *wire) {
			w.resetNow()
			w.expectCause(eventloop.CauseReset)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRedial(t)
			w, first := r.dial(test.first)
			test.end(&r, w)
			w, second := r.dial(test.second)
			if second == first {
				t.Error("the socket was used again")
			}
			w.roundTrip()
		})
	}
}

func TestADialOnASpentSocketReportsItsOwnRefusal(t *testing.T) {
	r := newRedial(t)
	w, _ := r.dial(eventloop.Dialer{})
	spend(w)
	succeed(t, r.server.Close())
	_, err := looptest.Await(t, r.loop, func() *eventloop.Future[*eventloop.Stream] {
		dialled := eventloop.Dialer{}.Dial(r.loop, "tcp", r.server.Addr().String())
		w.stream.RepeatLastEvent(false)
		return dialled
	})
	wantIs(t, err, syscall.ECONNREFUSED)
}

func TestTheResetOfASpentSocketsLastConnectionDoesNotEndItsDial(t *testing.T) {
	r := newRedial(t)
	w, _ := r.dial(eventloop.Dialer{})
	spend(w)
	looptest.Do(t, r.loop, func() {
		dialled := eventloop.Dialer{}.Dial(r.loop, "tcp", r.server.Addr().String())
		w.stream.RepeatLastEvent(true)
		wantEqual(t, dialled.Done(), false)
	})
}

func TestSpentSocketsAreSoonClosed(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	r := redial{t, looptest.Start(t), netListen(t, "tcp", "127.0.0.1:0")}
	open := looptest.Descriptors(t, "")
	for range 3 {
		w, _ := r.dial(eventloop.Dialer{})
		spend(w)
		succeed(t, w.socket.Close())
	}
	looptest.Eventually(t, "the socket is closed and out of the budget", func() bool {
		used, _ := eventloop.BudgetUsed()
		return used == 0 && looptest.Descriptors(t, "") == open
	})
}
