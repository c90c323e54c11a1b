//go:build linux

package eventloop_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
)

func TestDropsBeforeASocketIsServedCanBeCounted(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	succeed(t, err)
	defer socket.Close()
	flooder, err := net.Dial("udp", socket.LocalAddr().String())
	succeed(t, err)
	defer flooder.Close()
	for range 400 {
		_, err := flooder.Write(make([]byte, 60_000))
		succeed(t, err)
	}
	loop := looptest.StartWith(t, eventloop.Options{Report: func(error) {}}) // it reports the full buffer
	dropped, err := looptest.Await(t, loop, func() *eventloop.Future[int64] {
		counted := eventloop.NewFuture[int64](loop)
		served, err := eventloop.ServeDatagrams(loop, socket.(syscall.Conn), func(flow *eventloop.Flow) {
			counted.SetResult(flow.Drops().Count(drop.ReceiveBuffer))
		})
		if err != nil {
			counted.SetError(err)
		} else {
			served.Host().Serve(udphost.SocketOptions{Fresh: true})
		}
		return counted
	})
	if succeed(t, err); dropped == 0 {
		t.Error("no drop was counted")
	}
}
