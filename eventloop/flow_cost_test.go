//go:build linux && !race

package eventloop_test

import (
	"testing"
	"unsafe"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestRelayingDatagramsAllocatesNothing(t *testing.T) {
	st := newStepper(t)
	socket := st.listenDatagrams(relayFlows(t, st.listenDatagrams(echoFlow).Addr()))
	peers := []udpPeer{newUDPPeer(t, "127.0.0.1:0"), newUDPPeer(t, "127.0.0.1:0")}
	to, buffer := socket.Addr(), make([]byte, 2000)
	st.inBackground(func() {
		for _, size := range []int{0, 64, 1200} {
			allocations := looptest.Allocations(100, func() {
				for i := range 40 {
					peers[i%2].WriteToUDPAddrPort(buffer[:size], to)
				}
				for i := range 40 {
					if _, _, err := peers[i%2].ReadFromUDPAddrPort(buffer); err != nil {
						t.Fatalf("no reply in %v: %v", looptest.Patience, err)
					}
				}
			})
			wantEqual(t, allocations, 0)
		}
	})
}

func TestAFlowStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(eventloop.Flow{}); size > 192 { // one of the allocator's sizes
		t.Errorf("a Flow takes %d bytes, and an idle proxied session has two", size)
	}
}
