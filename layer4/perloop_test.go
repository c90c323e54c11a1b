//go:build linux

package layer4

import (
	"context"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

type pairOrigin struct {
	Origin
	stream *eventloop.Stream
}

func (o pairOrigin) Socket() Socket { return o.stream }

func TestAPerLoopsOwnerLastsForAForkThatOutlivesItsClient(t *testing.T) {
	loop := looptest.Start(t)
	config, endConfig := context.WithCancel(t.Context())
	var (
		values     PerLoop[*eventloop.Future[struct{}]]
		owned      *eventloop.Future[struct{}] // pending until the value's owner ends
		main, fork *Conn
	)
	looptest.Do(t, loop, func() {
		_, stream := eventloop.Pair(loop)
		_, branch := eventloop.Pair(loop)
		main = new(Host{}.MakeConn(stream, 1, pairOrigin{stream: stream}))
		main.position = finalPosition(&label{config: config})
		owned = values.For(main, eventloop.NewFuture[struct{}])
		fork = main.Fork(branch)
		fork.position = main.position
		values.For(fork, eventloop.NewFuture[struct{}])
	})
	holds := func() int {
		return looptest.Get(t, loop, func() int {
			found, ok := values.values.Load(loopAndConfig{loop, config})
			if !ok {
				return 0
			}
			return found.(*loopValue[*eventloop.Future[struct{}]]).holds
		})
	}
	before := holds()

	endConfig()
	looptest.Do(t, loop, func() { main.Reset(eventloop.CauseDone, nil) })
	looptest.Eventually(t, "the config and the client have let go", func() bool { return holds() <= before-2 })
	if looptest.Get(t, loop, owned.Done) {
		t.Fatal("the owner has ended while the fork is open")
	}

	looptest.Do(t, loop, func() { fork.Reset(eventloop.CauseDone, nil) })
	looptest.Eventually(t, "the owner has ended", func() bool { return looptest.Get(t, loop, owned.Done) })
}
