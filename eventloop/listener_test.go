//go:build linux

package eventloop_test

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func greet(s *eventloop.Stream) {
	s.WriteString("hello")
	s.Close()
}

func expectGreeting(t *testing.T, conn net.Conn) {
	t.Helper()
	got, err := io.ReadAll(conn)
	succeed(t, err)
	sameBytes(t, got, []byte("hello"))
}

func TestABurstOfConnectionsIsAcceptedInShares(t *testing.T) {
	for _, over := range []transport{overTCP, overUnix} {
		loop := looptest.Start(t)
		mostOpen := 0
		address := over.listen(t, loop, func(s *eventloop.Stream) {
			if mostOpen == 0 {
				mostOpen = loop.OpenStreams()
			}
			greet(s)
		})
		release := hold(t, loop)
		clients := make([]socket, 120)
		for i := range clients {
			clients[i] = netDial(t, over.network, address)
		}
		release()
		for _, client := range clients {
			expectGreeting(t, client)
		}
		if first := looptest.Get(t, loop, func() int { return mostOpen }); first == len(clients) {
			t.Errorf("all %d connections were accepted before any was served", first)
		}
	}
}

func TestSpreadDealsConnectionsEvenly(t *testing.T) {
	loops, landed := []*eventloop.Loop{looptest.Start(t), looptest.Start(t), looptest.Start(t)}, make(chan *eventloop.Loop, 1)
	closedLoop, stop := looptest.StartStoppable(t, eventloop.Options{})
	stop()
	socket := netListen(t, "tcp", "127.0.0.1:0")
	ln := serve(t, loops[0], socket, func(s *eventloop.Stream) {
		landed <- s.Loop()
		greet(s)
	})
	looptest.Do(t, loops[0], func() { ln.Spread(loops[0], loops[1], closedLoop, loops[2]) })
	counts := map[*eventloop.Loop]int{}
	for range 12 {
		expectGreeting(t, netDial(t, "tcp", socket.Addr().String()))
		counts[looptest.Receive(t, landed)]++
	}
	for i, loop := range loops {
		if counts[loop] != 4 {
			t.Errorf("loop %d got %d of 12 connections", i, counts[loop])
		}
	}
}

func serve(t *testing.T, owner eventloop.Owner, socket net.Listener, accept func(*eventloop.Stream)) (ln *eventloop.Listener) {
	succeed(t, looptest.Get(t, owner.Loop(), func() (err error) {
		ln, err = eventloop.Serve(owner, socket.(syscall.Conn), accept)
		return err
	}))
	return ln
}

func TestAListenersStreamsAndBacklogOutliveIt(t *testing.T) {
	loop, socket := looptest.Start(t), netListen(t, "tcp", "127.0.0.1:0")
	owner := newOwner(t, loop)
	serve(t, owner, socket, func(s *eventloop.Stream) { s.SetReceiver(echoing) })
	served := &wire{t: t, peer: netDial(t, "tcp", socket.Addr().String())}
	served.roundTrip()

	looptest.Do(t, loop, owner.Cancel)
	waiting := netDial(t, "tcp", socket.Addr().String())
	served.roundTrip()
	serve(t, loop, socket, greet)
	expectGreeting(t, waiting)
}

func TestAPanicInAcceptCostsOneStream(t *testing.T) {
	loop, reports := looptest.StartReporting(t)
	first := true
	address := overTCP.listen(t, loop, func(s *eventloop.Stream) {
		if first {
			first = false
			panic("oops")
		}
		greet(s)
	})
	client, err := net.Dial("tcp", address)
	if err == nil { // the reset may be quicker than Dial
		_, err = bounded(t, client, nil).Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the first client got %v", err)
	}
	expectPanicReport(t, reports, "accept")
	expectGreeting(t, netDial(t, "tcp", address))
}

func TestAClosedLoopAdoptsNothing(t *testing.T) {
	loop, stop := looptest.StartStoppable(t, eventloop.Options{})
	stop()
	conn := netDial(t, "tcp", netListen(t, "tcp", "127.0.0.1:0").Addr().String())
	before := looptest.Descriptors(t, "socket")
	if err := loop.Host().Adopt(conn, greet); !errors.Is(err, eventloop.ErrCanceled) {
		t.Errorf("Adopt returned %v", err)
	}
	expectSockets(t, before)
}

func TestALoopDoesNotKeepItsLatestAcceptFunctionAlive(t *testing.T) {
	st := newStepper(t)
	conn := netDial(t, "tcp", netListen(t, "tcp", "127.0.0.1:0").Addr().String())
	config, accepted := new([1024]byte), false
	kept := weak.Make(config)
	succeed(t, st.loop.Host().Adopt(conn, func(*eventloop.Stream) { accepted = config[0] == 0 }))
	st.runUntil("the stream is accepted", func() bool { return accepted })
	runtime.GC()
	wantEqual(t, kept.Value() == nil, true)
}

// inOwnProcess reports whether this is a process of the test's own. If not, it runs the test in one.
func inOwnProcess(t *testing.T) bool {
	const marker = "EVENTLOOP_TEST_PROCESS"
	if os.Getenv(marker) == t.Name() {
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	child.Env = append(os.Environ(), marker+"="+t.Name())
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

// useUpDescriptors returns a function that frees one.
func useUpDescriptors(t *testing.T) (free func()) {
	succeed(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}))
	var taken []int
	for fd, err := syscall.Dup(0); err == nil; fd, err = syscall.Dup(0) {
		taken = append(taken, fd)
	}
	free = func() {
		succeed(t, syscall.Close(taken[0]))
		taken = taken[1:]
	}
	t.Cleanup(func() {
		for len(taken) > 0 {
			free()
		}
	})
	return free
}

func TestRunningOutOfDescriptorsIsSurvivedQuietly(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	loop, reports := looptest.StartReporting(t)
	client, upstream := relayOn(t, loop, overTCP, overTCP)
	address := overTCP.listen(t, loop, func(s *eventloop.Stream) { s.SetReceiver(echoing) })
	release := hold(t, loop)
	var waiting []*wire
	for range 3 {
		waiting = append(waiting, &wire{t: t, peer: netDial(t, "tcp", address)})
	}
	free := useUpDescriptors(t)
	release()

	if err := looptest.Receive(t, reports); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("the report is %v", err)
	}
	expectRest(t, loop)
	_, err := dialFrom(t, loop, eventloop.Dialer{Timeout: 50 * time.Millisecond}, "tcp", address)
	expectDialError(t, err, syscall.EMFILE)
	client.sendAndEnd(noise()) // with no pipe to be had
	upstream.expect(noise())

	for range 16 {
		free()
	}
	for _, w := range waiting {
		w.roundTrip()
	}
	if len(reports) > 0 {
		t.Errorf("reported again: %v", <-reports)
	}
}

func TestAListenerThatEpollRefusedAtFirstAcceptsLater(t *testing.T) {
	t.Parallel()
	loop, reports := looptest.StartReporting(t)
	socket := netListen(t, "tcp", "127.0.0.1:0")
	ln, err := eventloop.NewListener(socket.(syscall.Conn), nil, func(s *eventloop.Stream) { s.SetReceiver(echoing) })
	succeed(t, err)
	t.Cleanup(ln.Close)
	undo, err := ln.ObstructWatch(loop)
	succeed(t, err)
	ln.Spread(loop)
	looptest.Receive(t, reports)
	undo()
	(&wire{t: t, peer: netDial(t, "tcp", socket.Addr().String())}).roundTrip()
}
