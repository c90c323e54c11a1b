//go:build linux && !race

// The race detector allocates, and makes sync.Pool drop what it is given.

package eventloop_test

import (
	"crypto/tls"
	"errors"
	"io"
	"testing"
	"unsafe"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// allocations counts the whole process's, for one message from one peer to another.
func allocations(t *testing.T, from, to *wire, size int) float64 {
	received := make([]byte, size)
	return looptest.Allocations(200, func() {
		from.send(noise()[:size])
		_, err := io.ReadFull(to.peer, received)
		succeed(t, err)
	})
}

func TestSteadyPlainTrafficAllocatesNothing(t *testing.T) {
	for _, over := range []transport{overTCP, overUnix} {
		echo := over.accepted(t, looptest.Start(t)).echo()
		client, upstream := relayed(t, over, over, false)
		for _, size := range []int{20, 16 << 10, 64 << 10} {
			if echoed, relayed := allocations(t, echo, echo, size), allocations(t, client, upstream, size); echoed+relayed > 0 {
				t.Errorf("%s, %d bytes: %v allocations to echo, %v to relay", over.name, size, echoed, relayed)
			}
		}
	}
}

// Before Go 1.28, crypto/tls allocates a small reader for each record that it reads, whatever is beneath it.
func TestSteadyTLSTrafficAllocatesOnlyInsideCryptoTLS(t *testing.T) {
	echo := overTLS.accepted(t, looptest.Start(t)).echo()
	client, upstream := relayed(t, overTLS, overTLS, false)
	ln := netListen(t, "tcp", "127.0.0.1:0")
	writer := &wire{t: t, peer: tls.Client(netDial(t, "tcp", ln.Addr().String()), localhostTLS())}
	reader := tls.Server(netAccept(t, ln), looptest.ServerTLS())
	shaken := inBackground(reader.Handshake)
	succeed(t, errors.Join(writer.peer.(*tls.Conn).Handshake(), looptest.Receive(t, shaken)))

	for _, size := range []int{20, 16000} {
		twoHops := 2 * allocations(t, writer, &wire{peer: reader}, size)
		if echoed, relayed := allocations(t, echo, echo, size), allocations(t, client, upstream, size); max(echoed, relayed) > twoHops {
			t.Errorf("%d bytes: %v allocations to echo and %v to relay, of which %v are crypto/tls's", size, echoed, relayed, twoHops)
		}
	}
}

func TestAStreamStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(eventloop.Stream{}); size > 192 { // one of the allocator's sizes
		t.Errorf("a Stream takes %d bytes, and an idle connection is little else", size)
	}
}
