//go:build linux

package eventloop_test

import (
	"crypto/tls"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// This fails if a version of Go changes the fields of tls.Conn. Streams still work then, with more memory.
func TestIdleTLSKeepsNoBufferAfterBulkData(t *testing.T) {
	w := overTLS.accepted(t, looptest.Start(t)).echo()
	w.send(noise()[:100<<10])
	w.expect(noise()[:100<<10])
	w.expectHeldAtMost(0)
	if kept := looptest.Get(t, w.loop, w.stream.HeldByCryptoTLS); kept > 0 {
		t.Errorf("crypto/tls keeps %d bytes of buffers", kept)
	}
}

func TestABurstOfHandshakesDoesNotQueueAheadOfTheLoop(t *testing.T) {
	const clients = 200
	loop, hello, config := looptest.Start(t), clientHello(t), looptest.ServerTLS()
	var begun, mostRunnable atomic.Int64
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
		if metrics.Read(sample); int64(sample[0].Value.Uint64()) > mostRunnable.Load() {
			mostRunnable.Store(int64(sample[0].Value.Uint64()))
		}
		begun.Add(1)
		return nil, nil
	}
	var burst []*wire
	for range clients {
		w := beforeHandshake(t, loop)
		w.startAccepting(config, looptest.Patience)
		burst = append(burst, w)
	}
	release := hold(t, loop)
	for _, w := range burst {
		w.send(hello)
	}
	release()
	looptest.Eventually(t, "all have begun, though none gets an answer", func() bool { return begun.Load() == clients })
	if most := mostRunnable.Load(); most > int64(20+runtime.GOMAXPROCS(0)) {
		t.Errorf("%d goroutines were waiting for a processor", most)
	}
}

func TestHandshakesThatAreBlockedKeepNoOtherBack(t *testing.T) {
	loop := looptest.Start(t)
	for range 50 {
		blockedOnACertificate(t, loop)
	}
	w := overTLS.accepted(t, loop).echo()
	w.roundTrip()
	w.do((*eventloop.Stream).Close)
	w.expectEnd()
}
