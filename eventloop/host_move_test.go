//go:build linux

package eventloop_test

import (
	"io"
	"net"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestMoveIdleGivesOnlyAStreamWhosePeerHasDoneNothing(t *testing.T) {
	for name, act := range map[string]func(net.Conn){
		"nothing": func(net.Conn) {},
		"data":    func(peer net.Conn) { _, _ = io.WriteString(peer, "408") },
		"close":   func(peer net.Conn) { _ = peer.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			from, to, listener := looptest.Start(t), looptest.Start(t), netListen(t, "unix", overUnix.freeAddress())
			s, err := looptest.Await(t, from, func() *eventloop.Future[*eventloop.Stream] {
				return eventloop.Dialer{}.Dial(from, "unix", listener.Addr().String())
			})
			succeed(t, err)
			peer, err := listener.Accept()
			succeed(t, err)
			defer peer.Close()

			owner := overTCP.accepted(t, to).stream
			moved, _ := looptest.Await(t, to, func() *eventloop.Future[*eventloop.Stream] {
				result := eventloop.NewFuture[*eventloop.Stream](to)
				from.Post(func() {
					act(peer) // so that no event has told either loop
					from.Host().MoveIdle(s, owner, func(moved *eventloop.Stream) { result.SetResult(moved) })
				})
				return result
			})
			wantEqual(t, moved != nil, name == "nothing")
			if moved == nil {
				return
			}
			_, err = io.WriteString(peer, "hello")
			succeed(t, err)
			got, err := looptest.Await(t, to, func() *eventloop.Future[[]byte] { return moved.ReadBytes(to, 5) })
			succeed(t, err)
			wantEqual(t, string(got), "hello")
		})
	}
}
