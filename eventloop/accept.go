package eventloop

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	acceptShare = 16 // connections in one step of a turn
	acceptRetry = 50 * time.Millisecond

	acceptReportInterval = time.Minute

	perClient = 2 // descriptors: its own, and a spare
)

// An acceptor takes a listener's connections on one loop. One for each listener watches the
// socket, so a new client wakes one loop. While the queue is long, helpers on other loops join in.
type acceptor struct {
	listener *Listener
	loop     *Loop
	slot     slot   // none for a helper, which goes once the queue is empty
	next     *Timer // its next run, if that needs no event
	claim    *budget.Claim
}

func (a *acceptor) start() {
	ln := a.listener
	a.next = nil
	var err error
	ln.mutex.RLock()
	if ln.acceptor == a {
		a.slot, err = a.loop.watch(ln.fd, a, sys.Readable|sys.EdgeTriggered)
	}
	ln.mutex.RUnlock()
	if err != nil {
		a.report(err)
		a.next = CallLater(a.loop, acceptRetry, a.start)
	}
}

// retire releases what the acceptor holds, once the socket has been removed from epoll.
func (a *acceptor) retire() {
	a.next.Cancel()
	descriptors.Cancel(a.claim)
	if a.slot != 0 {
		a.loop.forget(a.slot)
	}
}

func (a *acceptor) notice(sys.Flags)    {}
func (a *acceptor) blame() (Owner, any) { return nil, a.listener.accept }

// run accepts clients after an event. Those that it leaves in the queue bring no further event, so it arranges its next run.
func (a *acceptor) run() {
	if a.next != nil || a.claim != nil {
		return
	}
	switch err := a.acceptSome(); {
	case err == nil:
		a.next = CallSoon(a.loop, a.resume)
	case wouldBlock(err), errors.Is(err, net.ErrClosed):
	case isShortage(err):
		a.report(err)
		a.claim = descriptors.Wait(a.loop, perClient, budget.ForClient, a.granted)
	default:
		a.report(err)
		a.next = CallLater(a.loop, acceptRetry, a.resume)
	}
}

func (a *acceptor) resume() {
	a.next = nil
	a.run()
}

func (a *acceptor) granted() {
	a.claim = nil
	_ = a.acceptOne() // run meets any error again
	a.run()
}

func (a *acceptor) help() {
	if a.acceptSome() == nil {
		CallSoon(a.loop, a.help)
	} else {
		a.listener.helpers.Add(-1)
	}
}

// acceptSome returns nil if it has taken its share. It then calls one more loop to help.
func (a *acceptor) acceptSome() error {
	ln := a.listener
	descriptors.Refresh()
	for range acceptShare {
		if !descriptors.Take(perClient, budget.ForClient) {
			return errOverBudget
		}
		if err := a.acceptOne(); err != nil && !errors.Is(err, syscall.ECONNABORTED) {
			return err
		}
		if !ln.hasClient() {
			return syscall.EAGAIN
		}
	}
	loops := *ln.loops.Load()
	recruit := func(l *Loop) bool { return l != a.loop && l.Post((&acceptor{listener: ln, loop: l}).help) }
	if int(ln.helpers.Add(1)) >= len(loops) || !offer(loops, &otherTurns, recruit) {
		ln.helpers.Add(-1)
	}
	return nil
}

// acceptOne uses the descriptors that were taken for it, or gives them back.
func (a *acceptor) acceptOne() error {
	ln := a.listener
	client, err := arrival{listener: ln, accept: ln.accept}, net.ErrClosed
	ln.mutex.RLock()
	if ln.fd >= 0 && ln.acceptor != nil {
		client.fd, client.remote, err = sys.Accept(ln.fd)
	}
	ln.mutex.RUnlock()
	if err != nil {
		if !wouldBlock(err) && isShortage(err) {
			descriptors.Overdrawn(perClient)
		}
		descriptors.Release(perClient)
		return err
	}
	descriptors.AddSpares(1)
	if ln.admit != nil && !ln.admit(a.loop, client.remote.Addr()) {
		sys.ResetOnClose(client.fd)
		client.drop()
	} else {
		client.deal(a.loop, a.loop)
	}
	return nil
}

// hasClient costs much less than an accept that finds none, which makes a socket and destroys it.
func (ln *Listener) hasClient() bool {
	ln.mutex.RLock()
	defer ln.mutex.RUnlock()
	return sys.IsReadable(ln.fd)
}

var errOverBudget = fmt.Errorf("%w for another client; raise the limit (ulimit -n, or LimitNOFILE under systemd)", syscall.EMFILE)

func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (a *acceptor) report(err error) {
	if clock.IsDue(&a.listener.nextReport, acceptReportInterval) {
		a.loop.options.Report(fmt.Errorf("cannot accept connections, so they wait: %w", err))
	}
}

// An arrival is a new client's socket on its way to a loop. It has perClient descriptors.
type arrival struct {
	fd       int
	remote   netip.AddrPort
	accept   func(*Stream)
	listener *Listener // nil if it was adopted
	standIns []*Loop   // for one that was adopted
}

// deal gives the client to the next of its listener's loops, or else to fallback. Current is the caller's loop, if any.
func (c arrival) deal(current, fallback *Loop) {
	give := func(l *Loop) bool { return l.receive(c, l == current) }
	loops, turns := c.standIns, &otherTurns
	if c.listener != nil {
		loops, turns = *c.listener.loops.Load(), &c.listener.dealt
	}
	if !offer(loops, turns, give) && !give(fallback) {
		sys.ResetOnClose(c.fd)
		c.drop()
	}
}

func (c arrival) drop() {
	sys.Close(c.fd)
	descriptors.AddSpares(-1)
	descriptors.Release(perClient)
}

// receive reports false if the loop has been closed.
func (l *Loop) receive(client arrival, onLoop bool) bool {
	l.inbox.Lock()
	defer l.inbox.Unlock()
	if onLoop {
		l.ready.Push(&l.admission)
	} else if !l.postLocked(&l.admission) {
		return false
	}
	l.inbox.arrivals.Push(client)
	return true
}

// nextArrival may be called by any goroutine.
func (l *Loop) nextArrival() (client arrival, ok bool) {
	l.inbox.Lock()
	defer l.inbox.Unlock()
	ok = l.inbox.arrivals.Len() > 0
	if ok {
		client = l.inbox.arrivals.Pop()
	}
	return client, ok
}

// An admission is the task that serves a loop's next arrival. It is queued once for each.
type admission struct {
	loop   *Loop
	stream *Stream // the latest
	accept func(*Stream)
	fd     atomic.Int32 // the stream's, until epoll has it
}

func (a *admission) blame() (Owner, any) {
	if a.stream == nil {
		return nil, a.accept
	}
	return a.stream, a.accept
}

func (a *admission) run() {
	l := a.loop
	client, ok := l.nextArrival()
	if !ok {
		return // it was taken back
	}
	if l.root.ended {
		sys.ResetOnClose(client.fd)
		client.drop()
		return
	}
	s := l.newStream(client.fd, client.remote)
	s.origin = accepted
	if client.listener == nil {
		s.origin = adopted
	}
	s.slot, s.spare = l.watched.add(s), spareInAccept
	a.stream, a.accept = s, client.accept

	a.fd.Store(s.fd)
	defer a.fd.Store(0)
	defer s.watchFor(inputEvents)
	client.accept(s)
	if s.spare == spareInAccept {
		s.ExpectDial(false)
	}
	// An adopted socket's first bytes have usually come. If they lead to Detach, it need never enter epoll.
	if s.origin == adopted && s.state == open {
		s.readable = true
		s.run()
	}
	l.Host().Blame(client.accept)
	a.stream, a.accept = nil, nil // or an idle loop would keep a replaced config alive
}
