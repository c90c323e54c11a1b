//go:build linux

package eventloop_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// spread returns a listener that greets clients on the given loops, and its address.
func spread(t *testing.T, loops ...*eventloop.Loop) (*eventloop.Listener, string) {
	socket := netListen(t, "tcp", "127.0.0.1:0")
	ln, err := eventloop.NewListener(socket.(syscall.Conn), nil, greet)
	succeed(t, err)
	t.Cleanup(ln.Close)
	succeed(t, socket.Close())
	ln.Spread(loops...)
	return ln, socket.Addr().String()
}

func TestWhicheverLoopIsStuckTheOthersGetAllNewClients(t *testing.T) {
	loops := []*eventloop.Loop{looptest.Start(t), looptest.Start(t), looptest.Start(t)}
	ln, address := spread(t, loops...)
	for range loops {
		release := hold(t, ln.Acceptor())
		expectGreetings(t, address, 6)
		release()
	}

	bystander := loops[slices.IndexFunc(loops, func(l *eventloop.Loop) bool { return l != ln.Acceptor() })]
	defer hold(t, bystander)()
	expectGreetings(t, address, 6) // some are dealt to it before anybody can tell that it is stuck
}

func expectGreetings(t *testing.T, address string, count int) {
	t.Helper()
	var clients []socket
	for range count {
		clients = append(clients, netDial(t, "tcp", address))
	}
	for _, client := range clients {
		expectGreeting(t, client)
	}
}

func TestAListenerLeavesALoopThatIsClosed(t *testing.T) {
	closing, stop := looptest.StartStoppable(t, eventloop.Options{})
	ln, address := spread(t, closing)
	ln.Spread(closing, looptest.Start(t))
	stop()
	expectGreetings(t, address, 2)
}

func TestAListenerClosesThoughItsLoopIsStuck(t *testing.T) {
	loop := looptest.Start(t)
	ln, address := spread(t, loop)
	expectGreetings(t, address, 1)
	defer hold(t, loop)()
	ln.Close()
	_, err := dialFrom(t, looptest.Start(t), eventloop.Dialer{}, "tcp", address)
	expectDialError(t, err, syscall.ECONNREFUSED)
}

func TestOtherLoopsHelpToEmptyALongAcceptQueue(t *testing.T) {
	first, second := looptest.Start(t), looptest.Start(t)
	socket, served, blocked := netListen(t, "tcp", "127.0.0.1:0"), make(chan struct{}, 200), make(chan struct{})
	defer close(blocked)
	ln, err := eventloop.NewListener(socket.(syscall.Conn), nil, func(s *eventloop.Stream) {
		if s.Loop() == first {
			<-blocked
		}
		served <- struct{}{}
	})
	succeed(t, err)
	defer ln.Close()

	release := hold(t, first)
	ln.Spread(first)
	ln.SpreadUnguarded(first, second)
	for range 100 {
		netDial(t, "tcp", socket.Addr().String())
	}
	release()
	for range 50 { // the first loop accepts one share, and then blocks
		looptest.Receive(t, served)
	}
}

func TestAStandInAdoptsWhatAStuckLoopWasGiven(t *testing.T) {
	stuck, standIn := looptest.Start(t), looptest.Start(t)
	socket := netListen(t, "tcp", "127.0.0.1:0")
	defer hold(t, stuck)()
	for range 2 { // before it is known to be stuck, and after
		client, original := netDial(t, "tcp", socket.Addr().String()), netAccept(t, socket)
		succeed(t, stuck.Host().Adopt(original, greet, stuck, standIn))
		succeed(t, original.Close())
		expectGreeting(t, client)
	}
}

func TestAListenerIsNotPassedAroundWhileAllItsLoopsAreStuck(t *testing.T) {
	loop := looptest.Start(t)
	_, address := spread(t, loop)
	expectGreetings(t, address, 1)
	defer hold(t, loop)()
	looptest.Eventually(t, "the loop to be stuck", loop.Stuck)
	before := loop.Posted()
	loop.MoveListeners() // as the watchdog does, if some other loop of the process runs
	if added := loop.Posted() - before; added > 0 {
		t.Errorf("the stuck loop was given %d more tasks", added)
	}
}
