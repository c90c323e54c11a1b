//go:build linux

package eventloop_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// echoGroup has three loops, and a client on each.
func echoGroup(t *testing.T) (g *eventloop.Group, address string, clients []*wire) {
	g, err := eventloop.NewGroup(3, eventloop.Options{})
	succeed(t, err)
	used := make(chan *eventloop.Loop, 1)
	bound, err := g.Listen("tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		s.SetReceiver(echoing)
		select {
		case used <- s.Loop():
		default:
		}
	})
	succeed(t, err)
	loops := map[*eventloop.Loop]bool{}
	looptest.Eventually(t, "each loop has a client", func() bool {
		end := netDial(t, "tcp", bound.String())
		clients = append(clients, &wire{t: t, over: overTCP, socket: end, peer: end})
		loops[looptest.Receive(t, used)] = true
		return len(loops) == len(g.Loops())
	})
	return g, bound.String(), clients
}

func TestAGroupsShutdownStopsListeningAndWaitsForItsClients(t *testing.T) {
	g, address, clients := echoGroup(t)
	shutDown := inBackground(func() error { return g.Shutdown(t.Context()) })
	looptest.Eventually(t, "the port is closed", func() bool {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	for _, w := range clients {
		w.roundTrip()
		wantEqual(t, len(shutDown), 0)
		succeed(t, w.endOutput())
		w.expectEnd()
	}
	succeed(t, looptest.Receive(t, shutDown))
	succeed(t, g.Shutdown(t.Context()))
	_, err := g.Listen("tcp", "127.0.0.1:0", nil)
	wantIs(t, err, eventloop.ErrCanceled)
}

func TestAShutdownWhoseTimeIsUpResetsClientsThoughALoopIsBlocked(t *testing.T) {
	t.Parallel()
	g, _, clients := echoGroup(t)
	release := make(chan struct{})
	g.Loops()[0].Post(func() { <-release })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantIs(t, g.Shutdown(ctx), context.DeadlineExceeded)
	close(release)
	for _, w := range clients {
		w.expectError(w.peer, syscall.ECONNRESET)
	}
}

func TestACoroutineCanAwaitAShutdownAndTakeLeaveOfItsIdleClient(t *testing.T) {
	g, err := eventloop.NewGroup(2, eventloop.Options{})
	succeed(t, err)
	bound, err := g.Listen("tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
			defer s.Close()
			s.WriteString("hello")
			_, _ = eventloop.Select(co, s.ReadUntil(co, "\n", 100), g.WaitShutdown(co)).Await(co)
			_, err := g.WaitShutdown(co).Await(co) // one who asks late hears of it too
			s.WriteString("bye")
			return nil, err
		})
	})
	succeed(t, err)
	var clients []*wire
	for range 4 {
		end := netDial(t, "tcp", bound.String())
		w := &wire{t: t, over: overTCP, socket: end, peer: end}
		w.expect([]byte("hello"))
		clients = append(clients, w)
	}
	ctx, cancel := context.WithTimeout(t.Context(), looptest.Patience)
	defer cancel()
	succeed(t, g.Shutdown(ctx))
	for _, w := range clients {
		w.expect([]byte("bye"))
		w.expectEnd()
	}
}
