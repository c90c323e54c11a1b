package eventloop

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"
)

// stopGrace is how long a Shutdown whose time is up still waits for the loops, of which one may be blocked.
const stopGrace = time.Second

// A Group is several running loops, each on a goroutine of its own. Any goroutine but theirs may use it,
// and theirs may call WaitShutdown.
type Group struct {
	loops   []*Loop
	members map[*Loop]*member
	stopped chan struct{}

	mutex     sync.Mutex
	listeners []*Listener
	shutDown  bool
}

// A member counts the streams that its loop has accepted. Only that loop touches it.
type member struct {
	streams  int
	shutdown *Future[struct{}] // done once that has begun
	emptied  *Future[struct{}] // once the group is shutting down
}

// NewGroup starts the given number of loops: with 0, one for each core. They share
// options, so its Report may run on several at once. End the Group with Shutdown.
func NewGroup(loops int, options Options) (*Group, error) {
	if loops < 0 {
		return nil, fmt.Errorf("a Group cannot have %d loops; 0 means one for each core", loops)
	}
	if loops == 0 {
		loops = runtime.GOMAXPROCS(0)
	}
	g := &Group{members: map[*Loop]*member{}, stopped: make(chan struct{})}
	for range loops {
		l, err := New(options)
		if err != nil {
			for _, l := range g.loops {
				l.Close()
			}
			return nil, err
		}
		g.loops = append(g.loops, l)
		g.members[l] = &member{shutdown: NewFuture[struct{}](l)}
	}

	var running sync.WaitGroup
	for _, l := range g.loops {
		running.Go(func() {
			l.Run()
			l.Close()
		})
	}
	go func() {
		running.Wait()
		close(g.stopped)
	}()
	return g, nil
}

// Loops returns the group's loops.
func (g *Group) Loops() []*Loop { return slices.Clone(g.loops) }

// Listen listens as [Listen] does, and deals the streams out to all the loops. Accept runs on
// each stream's loop. It returns the address bound, which is zero for a Unix socket.
func (g *Group) Listen(network, address string, accept func(*Stream)) (netip.AddrPort, error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.shutDown {
		return netip.AddrPort{}, fmt.Errorf("the Group has been shut down: %w", ErrCanceled)
	}
	ln, err := listen(network, address, func(s *Stream) {
		g.members[s.loop].count(s)
		accept(s)
	})
	if err != nil {
		return netip.AddrPort{}, err
	}
	g.listeners = append(g.listeners, ln)
	ln.Spread(g.loops...)
	return ln.Addr(), nil
}

func (g *Group) stopListening() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.shutDown = true
	for _, ln := range g.listeners {
		ln.Close()
	}
}

func (m *member) count(s *Stream) {
	m.streams++
	s.OnClose(func(Cause, error) {
		m.streams--
		if m.streams == 0 && m.emptied != nil {
			m.emptied.SetResult(struct{}{})
		}
	})
}

func (m *member) awaitEmpty(co *Coroutine) (struct{}, error) {
	if m.streams == 0 {
		return struct{}{}, nil
	}
	if m.emptied == nil || m.emptied.Done() {
		m.emptied = NewFuture[struct{}](co.loop)
	}
	return m.emptied.Await(co)
}

// WaitShutdown returns a Future that is done once Shutdown has been called, so that a
// client who is idle need not be waited for. Call it on owner's loop, which is one of the group's.
func (g *Group) WaitShutdown(owner Owner) *Future[struct{}] {
	m := g.members[owner.Loop()]
	if m == nil {
		panic("WaitShutdown was given an owner that is not on one of the Group's loops")
	}
	return Shield(owner, m.shutdown)
}

// Shutdown stops listening, waits for the accepted streams to close, and then closes
// the loops. If ctx ends first, it resets the streams that are left and returns its error.
func (g *Group) Shutdown(ctx context.Context) error {
	g.stopListening()
	for _, m := range g.members {
		m.shutdown.PostResult(struct{}{}, nil)
	}
	// All go on running meanwhile, since one may work for another's streams.
	// The second pass finds a client that a loop was dealing out during the first.
	for _, l := range slices.Repeat(g.loops, 2) {
		_, _ = RunOn(ctx, l, g.members[l].awaitEmpty) // it fails if ctx has ended, or the loop has
	}
	if ctx.Err() == nil {
		for _, l := range g.loops {
			l.Stop()
		}
		select {
		case <-g.stopped:
			return nil
		case <-ctx.Done():
		}
	}

	for _, l := range g.loops {
		l.Post(func() {
			l.ResetStreams(CauseShutdown)
			l.Stop()
		})
	}
	select {
	case <-g.stopped:
	case <-time.After(stopGrace):
		for _, l := range g.loops {
			l.Host().ResetStuckIfKilled()
		}
	}
	return ctx.Err()
}
