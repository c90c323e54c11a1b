//go:build linux

package eventloop_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestEmptyAndLargestDatagramsComeBackWhole(t *testing.T) {
	for address, largest := range map[string]int{"127.0.0.1:0": 65507, "[::1]:0": 65527} {
		st := newStepper(t)
		socket, err := eventloop.ListenDatagrams(st.loop, "udp", address, echoFlow)
		succeed(t, err)
		f, log := st.connectFlow(st.loop, socket.Addr())
		want := sized(0, 0, largest, 1, 0)
		for _, datagram := range slices.Insert(slices.Clone(want), 3, sized(largest+1, 1<<17)...) {
			f.Send([]byte(datagram))
		}
		st.expectDatagrams(log, want...)
		wantEqual(t, f.Drops().Count(drop.TooLarge), 2)
		wantEqual(t, []int64{f.BytesOut(), f.BytesIn()}, []int64{int64(largest + 1), int64(largest + 1)})
	}
}

func TestABatchOfMixedSizesAndPeersIsRelayedUnchanged(t *testing.T) {
	eachSeed(t, 30, func(t *testing.T, random *rand.Rand) {
		st := newStepper(t)
		socket := st.listenDatagrams(relayFlows(t, st.listenDatagrams(echoFlow).Addr()))
		peers := []udpPeer{newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.2:0")}
		want := make([][]string, len(peers))
		sizes := []int{1200, 1200, 1200, 1199, 1201, 64, 64, 1, 0}
		for i := range 100 {
			who, size := random.IntN(len(peers)), sizes[random.IntN(len(sizes))]
			data := noise()[i*7:][:size]
			if size > 0 && random.IntN(10) == 0 {
				data = noise()[i*7:][:size*2+random.IntN(size*3)]
				peers[who].sendJoined(socket.Addr(), data, size)
			} else {
				peers[who].send(socket.Addr(), string(data))
			}
			for first := true; first || len(data) > 0; first = false {
				n := min(size, len(data))
				want[who], data = append(want[who], string(data[:n])), data[n:]
			}
		}
		st.inBackground(func() {
			for i, peer := range peers {
				peer.expect(want[i]...)
			}
		})
	})
}

// inBackground runs the loop on another goroutine for as long as f takes.
func (st *stepper) inBackground(f func()) {
	stopped := inBackground(func() error { st.loop.Run(); return nil })
	defer func() { st.loop.Stop(); <-stopped }()
	f()
}

func TestEqualDatagramsOfOneTurnLeaveJoined(t *testing.T) {
	st := newStepper(t)
	f, peer := st.acceptedFlow()
	peer.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	datagrams := sized(append(slices.Repeat([]int{100}, 70), 50, 100)...)
	for _, datagram := range datagrams {
		f.Send([]byte(datagram))
	}
	st.turn()
	peer.expect(strings.Join(datagrams[:64], ""), strings.Join(datagrams[64:71], ""), datagrams[71])
}

func TestDatagramsGoSinglyWhereOffloadIsRefused(t *testing.T) {
	st := newStepper(t)
	own, peer := newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")
	own.setOption(unix.SOL_SOCKET, unix.SO_NO_CHECK, 1) // the kernel segments only what it checksums
	peer.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	socket, err := eventloop.ServeDatagrams(st.loop, own, echoFlow)
	succeed(t, err)
	for range 2 {
		datagrams := sized(500, 500, 500, 20, 700, 700, 0, 30, 30)
		peer.send(socket.Addr(), datagrams...)
		st.inBackground(func() { peer.expect(datagrams...) })
	}
}

func TestDatagramsGoSinglyWhereTheInterfaceCannotSegment(t *testing.T) {
	st := newStepper(t)
	accepted, peer := st.acceptedFlow()
	dialled, log := st.connectFlow(st.loop, peer.addr())
	peer.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	failBatchesOfOne(t, unix.EIO)
	for _, f := range []*eventloop.Flow{accepted, dialled, accepted, dialled} {
		datagrams := sized(500, 500, 500, 20)
		for _, datagram := range datagrams {
			f.Send([]byte(datagram))
		}
		st.settle()
		peer.expect(datagrams...)
	}
	wantEqual(t, len(log.errors), 0)
}

func TestMoreDatagramsThanOneFlushHoldsKeepTheirOrder(t *testing.T) {
	st := newStepper(t)
	log := new(datagramLog)
	socket := st.listenDatagrams(func(f *eventloop.Flow) { f.SetReceiver(log) })
	f, _ := st.connectFlow(st.loop, socket.Addr())
	var sizes []int
	for i := range 300 {
		sizes = append(sizes, i)
	}
	for _, datagram := range sized(sizes...) {
		f.Send([]byte(datagram))
	}
	st.expectDatagrams(log, sized(sizes...)...)
}

func TestTheKernelsDropsAreCountedAndReported(t *testing.T) {
	st := newStepper(t)
	own, peer := newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")
	log := new(datagramLog)
	socket, err := eventloop.ServeDatagrams(st.loop, own, func(f *eventloop.Flow) { f.SetReceiver(log) })
	succeed(t, err)
	succeed(t, own.SetReadBuffer(50_000))
	const sent = 1000
	peer.send(socket.Addr(), slices.Repeat([]string{"flood"}, sent)...)
	st.runUntil("each datagram is received or counted", func() bool {
		return len(log.got)+int(socket.Drops().Count(drop.ReceiveBuffer)) == sent
	})
	report := st.takeReport()
	if _, ok := errors.AsType[*eventloop.SocketBufferError](report); !ok || !strings.Contains(report.Error(), "net.core.rmem_max") {
		t.Errorf("the report is %v", report)
	}
}

func TestAFloodedSocketDoesNotHoldTheTurn(t *testing.T) {
	st := newStepper(t)
	flood, before := new(datagramLog), -1
	flooded := st.listenDatagrams(func(f *eventloop.Flow) { f.SetReceiver(flood) })
	quiet := st.listenDatagrams(func(*eventloop.Flow) { before = len(flood.got) })
	peer := newUDPPeer(t, "127.0.0.1:0")
	peer.send(flooded.Addr(), slices.Repeat([]string{"flood"}, 200)...)
	peer.send(quiet.Addr(), "hello")
	st.runUntil("all has been read", func() bool { return len(flood.got) == 200 })
	if before < 0 || before > 32 {
		t.Errorf("the quiet socket waited for %d datagrams of the flood", before)
	}
}

func TestAPanicCostsOneFlowAndNotItsBatch(t *testing.T) {
	st := newStepper(t)
	var flows []*eventloop.Flow
	socket := st.listenDatagrams(func(f *eventloop.Flow) {
		flows = append(flows, f)
		f.SetReceiver(onDatagram(func(f *eventloop.Flow, datagram []byte) {
			if string(datagram) == "bad" {
				panic(errBoom)
			}
			f.Send(datagram)
		}))
	})
	one, other := newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")
	one.sendJoined(socket.Addr(), []byte("onebadtwo"), 3)
	other.send(socket.Addr(), "hello")
	st.inBackground(func() { one.expect("one", "two"); other.expect("hello") })
	wantPanicError(t, st.takeReport())
	cause, _ := flows[0].Cause()
	wantEqual(t, cause, eventloop.CausePanic)
	wantEqual(t, []bool{flows[1].Closed(), flows[2].Closed()}, []bool{false, false})
}

func TestASocketBoundsItsFlowsAndEndsIdleOnes(t *testing.T) {
	st := newStepper(t)
	var flows []*eventloop.Flow
	socket := st.listenDatagrams(func(f *eventloop.Flow) { flows = append(flows, f); echoFlow(f) })
	socket.SetLimits(1, 50*time.Millisecond)
	one, other := newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")
	one.send(socket.Addr(), "a")
	other.send(socket.Addr(), "b")
	st.runUntil("the second flow is idle", func() bool { return len(flows) == 2 && flows[1].Closed() })
	for i, want := range []string{"evicted", "idle_timeout"} {
		cause, _ := flows[i].Cause()
		wantEqual(t, cause.String(), want)
	}
	other.expect("b")
}

func TestASocketsOwnerClosesItsFlowsAfterTheirOutput(t *testing.T) {
	st := newStepper(t)
	before, owner := looptest.Descriptors(t, "socket"), st.owner()
	var causes []eventloop.Cause
	socket, err := eventloop.ListenDatagrams(owner, "udp", "127.0.0.1:0", func(f *eventloop.Flow) {
		st.connectFlow(f, netip.MustParseAddrPort("127.0.0.1:9")) // sends nothing
		for range 2 {
			f.OnClose(func(cause eventloop.Cause, _ error) { causes = append(causes, cause) })
		}
		f.Send([]byte("goodbye"))
		owner.Cancel()
	})
	succeed(t, err)
	peer := newUDPPeer(t, "127.0.0.1:0")
	peer.send(socket.Addr(), "hello", "again")
	st.runUntil("the flow is closed", func() bool { return len(causes) == 2 })
	peer.expect("goodbye")
	wantEqual(t, causes, []eventloop.Cause{eventloop.CauseShutdown, eventloop.CauseShutdown})
	wantEqual(t, socket.Drops().Count(drop.Undelivered), 2)
	st.runUntil("only the peer's socket is left", func() bool { return looptest.Descriptors(t, "socket") == before+1 })
}
