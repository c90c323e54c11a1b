package eventloop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	acceptShare = 64 // connections in one step of a turn
	acceptRetry = 50 * time.Millisecond

	acceptReportInterval = time.Minute
)

// A Listener accepts connections on a loop.
type Listener struct {
	link   link
	loop   *Loop
	fd     int // -1 once closed
	socket net.Listener
	accept func(*Stream)

	loops []*Loop
	next  int
	retry *Timer
	// nextReport keeps a listener that lives from one freed descriptor to the next from flooding the log.
	nextReport time.Duration
}

// Listen listens on a "tcp", "tcp4", "tcp6" or "unix" address, as [net.Listen]
// does, and calls accept with each new stream. The streams outlive the
// Listener. Once the loop runs, give an IP address: a host name would block it.
func Listen(owner Owner, network, address string, accept func(*Stream)) (*Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	ln, err := Serve(owner, socket.(syscall.Conn), accept)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	ln.socket = socket
	return ln, nil
}

// Serve is Listen on a non-blocking socket that is listening already. It works on a duplicate: the caller still closes socket.
func Serve(owner Owner, socket syscall.Conn, accept func(*Stream)) (*Listener, error) {
	fd, err := duplicate(socket)
	if err != nil {
		return nil, err
	}
	sys.Tune(fd)
	ln := &Listener{loop: owner.Loop(), fd: fd, accept: accept, loops: []*Loop{owner.Loop()}}
	if !owner.owned().add(&ln.link, ln) {
		err = ErrCanceled
	} else {
		err = ln.loop.watch(fd, ln, sys.Readable|sys.EdgeTriggered)
	}
	if err != nil {
		ln.link.remove()
		sys.Close(fd)
		return nil, err
	}
	return ln, nil
}

func duplicate(socket syscall.Conn) (int, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	return sys.Dup(raw)
}

// Addr returns the address that the Listener is bound to, or zero for a Unix socket.
func (ln *Listener) Addr() netip.AddrPort { return sys.LocalAddr(ln.fd) }

// Spread deals new streams out to the given loops in turn. The accept callback runs on each stream's loop.
// While there are none, clients wait in the backlog.
func (ln *Listener) Spread(loops ...*Loop) {
	ln.loops = loops
	if ln.fd >= 0 {
		ln.retry.Cancel()
		ln.retry = CallSoon(ln.loop, ln.run)
	}
}

// Close stops accepting.
func (ln *Listener) Close() {
	if ln.fd < 0 {
		return
	}
	ln.link.remove()
	ln.retry.Cancel()
	ln.loop.unwatch(ln.fd)
	sys.Close(ln.fd)
	ln.fd = -1
	if ln.socket != nil {
		_ = ln.socket.Close()
	}
}

func (ln *Listener) ownerEnded(bool)     { ln.Close() }
func (ln *Listener) notice(sys.Flags)    {}
func (ln *Listener) blame() (Owner, any) { return nil, ln.accept }

func (ln *Listener) run() {
	ln.retry.Cancel()
	if len(ln.loops) == 0 {
		return
	}
	for range acceptShare {
		fd, remote, err := sys.Accept(ln.fd)
		switch {
		case err == nil:
			ln.deal(fd, remote)
		case wouldBlock(err):
			return
		case !errors.Is(err, syscall.ECONNABORTED):
			// The backlog that this leaves behind brings no further event.
			ln.retry = CallLater(ln.loop, acceptRetry, ln.run)
			if now := ln.loop.clock; now >= ln.nextReport {
				ln.nextReport = now + acceptReportInterval
				ln.loop.options.Report(fmt.Errorf("cannot accept connections, and will keep trying: %w", err))
			}
			return
		}
	}
	ln.retry = CallSoon(ln.loop, ln.run)
}

func (ln *Listener) deal(fd int, remote netip.AddrPort) {
	ln.next = (ln.next + 1) % len(ln.loops)
	target := ln.loops[ln.next]
	if target == ln.loop || !target.Post(func() { target.adopt(fd, remote, ln.accept, false) }) {
		ln.loop.adopt(fd, remote, ln.accept, false)
	}
}

// Adopt makes a stream of a duplicate of a connection from package net, and calls
// accept with it on the loop. The caller closes conn, or keeps it for after
// [Stream.Detach]. Any goroutine may call Adopt.
func (l *Loop) Adopt(conn syscall.Conn, accept func(*Stream)) error {
	fd, err := duplicate(conn)
	if err != nil {
		return err
	}
	sys.InlineUrgentData(fd)
	if !l.Post(func() { l.adopt(fd, sys.RemoteAddr(fd), accept, true) }) {
		sys.Close(fd)
		return ErrCanceled
	}
	return nil
}

func (l *Loop) adopt(fd int, remote netip.AddrPort, accept func(*Stream), duplicated bool) {
	if l.root.ended {
		sys.ResetOnClose(fd)
		sys.Close(fd)
		return
	}
	s := l.newStream(fd, remote)
	if s.origin = accepted; duplicated {
		s.origin = adopted
	}
	l.entry(fd).watcher = s
	l.ready.push(&acceptedStream{s, accept})
}

type acceptedStream struct {
	stream *Stream
	accept func(*Stream)
}

func (a *acceptedStream) blame() (Owner, any) { return a.stream, a.accept }

func (a *acceptedStream) run() {
	s := a.stream
	defer s.watchFor(inputEvents)
	a.accept(s)
	// An adopted socket's first bytes have usually come. If they lead to Detach, it need never enter epoll.
	if s.origin == adopted && s.state == open {
		s.readable = true
		s.run()
	}
}
