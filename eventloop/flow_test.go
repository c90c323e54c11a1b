//go:build linux

package eventloop_test

import (
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAFlowHoldsDatagramsInOrderUntilItHasAReceiver(t *testing.T) {
	st := newStepper(t)
	f, peer := st.acceptedFlow()
	held := sized(0, 30_000, 30_000)
	peer.send(f.LocalAddr(), append(held, sized(30_000)...)...)
	st.runUntil("one is too many", func() bool { return f.Drops().Count(drop.QueueFull) == 1 })
	peer.send(f.LocalAddr(), "last")
	log := new(datagramLog)
	f.SetReceiver(log)
	wantEqual(t, len(log.got), 0)
	st.expectDatagrams(log, slices.Concat([]string{"first"}, held, []string{"last"})...)
}

func TestACancelledReceiveTakesNoDatagram(t *testing.T) {
	st := newStepper(t)
	f, peer := st.acceptedFlow()
	f.Receive(st.loop).Cancel()
	wantResult(t, f.Receive(st.loop), []byte("first"))

	second := f.Receive(st.loop)
	if _, err := f.Receive(st.loop).Result(); err == nil {
		t.Error("two Receives wait at once")
	}
	peer.send(f.LocalAddr(), "second")
	st.runUntil("it has come", second.Done)
	wantResult(t, second, []byte("second"))

	third := f.Receive(st.loop)
	f.Close()
	wantFailure(t, third, net.ErrClosed)
}

func TestAStrangerCannotReachADialledFlow(t *testing.T) {
	st := newStepper(t)
	peer, stranger := newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")
	f, log := st.connectFlow(st.loop, peer.addr())
	stranger.send(f.LocalAddr(), "forged")
	peer.send(f.LocalAddr(), "real")
	st.expectDatagrams(log, "real")
}

func TestAStaleRefusalCostsNoDatagramAndEndsNothing(t *testing.T) {
	st := newStepper(t)
	peer := newUDPPeer(t, "127.0.0.3:0")
	address := peer.addr()
	f, log := st.connectFlow(st.loop, address)
	peer.Close()
	f.Send([]byte("refused"))
	// Closing a flow with output flushes, so the refusal is waiting and no turn has seen it.
	flush := func() {
		other, _ := st.connectFlow(st.loop, newUDPPeer(t, "127.0.0.1:0").addr())
		other.Send(nil)
		other.Close()
	}
	flush()
	peer = newUDPPeer(t, address.String())
	f.Send([]byte("one"))
	f.Send([]byte("two"))
	flush()
	peer.send(peer.expect("one", "two"), "back")
	st.expectDatagrams(log, "back")
	wantEqual(t, log.errors, []error{syscall.ECONNREFUSED})
}

func TestReceiveFailsWhenThePeerRefuses(t *testing.T) {
	st := newStepper(t)
	peer := newUDPPeer(t, "127.0.0.3:0")
	f, err := eventloop.Dialer{}.ConnectFlow(st.loop, peer.addr())
	succeed(t, err)
	peer.Close()
	f.Send(nil)
	reply := f.Receive(st.loop)
	st.runUntil("the refusal has come", reply.Done)
	wantFailure(t, reply, syscall.ECONNREFUSED)
}

func TestAReusedSocketHasANewPortAndNothingOfItsLastFlow(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		st, peer := newStepper(t), newUDPPeer(t, address)
		before, ports := looptest.Descriptors(t, "socket"), map[uint16]bool{}
		for i := range 40 {
			f, log := st.connectFlow(st.loop, peer.addr())
			f.Send([]byte("query"))
			st.turn()
			wantEqual(t, peer.expect("query"), f.LocalAddr())
			peer.send(f.LocalAddr(), "reply")
			st.expectDatagrams(log, "reply")
			if ports[f.LocalAddr().Port()] = true; i%2 == 0 {
				peer.send(f.LocalAddr(), "unexpected, and still unread at the close")
			}
			f.Close()
		}
		if len(ports) < 35 {
			t.Errorf("40 flows had only %d ports", len(ports))
		}
		st.runUntil("the spare sockets are closed", func() bool { return looptest.Descriptors(t, "socket") == before })
	}
}

func TestClaimsSortOnePeersDatagramsAmongItsFlows(t *testing.T) {
	st := newStepper(t)
	var logs []*datagramLog
	var flows []*eventloop.Flow
	socket := st.listenDatagrams(func(f *eventloop.Flow) {
		log := new(datagramLog)
		logs, flows = append(logs, log), append(flows, f)
		f.SetReceiver(log)
		f.Share(func(datagram []byte) eventloop.Claim {
			switch datagram[0] {
			case log.got[0][0]:
				return eventloop.Mine
			case '?':
				return eventloop.MaybeMine
			}
			return eventloop.NotMine
		})
	})
	peer := newUDPPeer(t, "127.0.0.1:0")
	peer.sendJoined(socket.Addr(), []byte("a1b1?1a2b2"), 2)
	st.runUntil("there are two flows", func() bool { return len(logs) == 2 })
	st.expectDatagrams(logs[0], "a1", "?1", "a2")
	wantEqual(t, flows[1].Host().Siblings(), flows[:1])

	flows[0].CloseRead()
	peer.send(socket.Addr(), "?2", "a3")
	st.runUntil("there is a third", func() bool { return len(logs) == 3 })
	st.expectDatagrams(logs[1], "b1", "?1", "b2", "?2")
	st.expectDatagrams(logs[2], "a3")
	flows[0].Send([]byte("still sends"))
	st.turn()
	peer.expect("still sends")
}

func TestDatagramsThatWereHeldBeforeAFlowChoseItsOwnAreSortedAgain(t *testing.T) {
	for _, alone := range []bool{false, true} {
		st := newStepper(t)
		var flows []*eventloop.Flow
		socket := st.listenDatagrams(func(f *eventloop.Flow) { flows = append(flows, f) })
		newUDPPeer(t, "127.0.0.1:0").send(socket.Addr(), "a1", "b1", "a2", "b2")
		st.runUntil("all are held", func() bool { return len(flows) == 1 && flows[0].BytesIn() == 8 })
		want := [][]string{{"a1", "a2"}, {"b1", "b2"}}
		if alone {
			want = [][]string{{"a1"}, {"b1"}, {"a2"}, {"b2"}}
			flows[0].CloseRead()
		} else {
			flows[0].Share(func(datagram []byte) eventloop.Claim {
				return map[byte]eventloop.Claim{'a': eventloop.Mine, 'b': eventloop.NotMine}[datagram[0]]
			})
		}
		flows[0].Host().ResortHeld()
		st.settle()
		wantEqual(t, len(flows), len(want))
		for i, f := range flows {
			log := new(datagramLog)
			f.SetReceiver(log)
			st.expectDatagrams(log, want[i]...)
		}
	}
}
