package eventloop

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A Listener accepts connections and deals them out to its loops in turn. It passes
// over a loop that is stuck. While descriptors are short, clients wait in the kernel's queue.
type Listener struct {
	link   link
	socket net.Listener
	accept func(*Stream)
	admit  func(*Loop, netip.Addr) bool

	loops      atomic.Pointer[[]*Loop]
	dealt      atomic.Uint32
	helpers    atomic.Int32
	nextReport atomic.Int64 // keeps one that lives from one freed descriptor to the next from flooding the log

	// mutex is never held while a callback runs, so a loop that is stuck holds up nobody.
	mutex    sync.RWMutex
	fd       int       // -1 once closed
	acceptor *acceptor // the one that watches the socket
}

// Listen listens on a "tcp", "tcp4", "tcp6" or "unix" address, as [net.Listen]
// does, and calls accept with each new stream. The streams outlive the
// Listener. Once the loop runs, give an IP address: a host name would block it.
func Listen(owner Owner, network, address string, accept func(*Stream)) (*Listener, error) {
	if owner.owned().ended {
		return nil, ErrCanceled
	}
	ln, err := listen(network, address, accept)
	if err != nil {
		return nil, err
	}
	owner.owned().add(&ln.link, ln)
	ln.Spread(owner.Loop())
	return ln, nil
}

// listen opens a socket that is closed with its Listener.
func listen(network, address string, accept func(*Stream)) (*Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	ln, err := NewListener(socket.(syscall.Conn), nil, accept)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	ln.socket = socket
	return ln, nil
}

// NewListener accepts from a non-blocking socket that is listening already. It works on a
// duplicate, so the caller still closes socket. It has no owner, and no loop until [Listener.Spread].
// Any goroutine may call it, and the methods of its result. None of them waits for a loop.
//
// If admit is not nil, the accepting loop asks it about each new peer. One that it refuses is reset, and costs no memory.
func NewListener(socket syscall.Conn, admit func(l *Loop, peer netip.Addr) bool, accept func(*Stream)) (*Listener, error) {
	fd, err := duplicate(socket)
	if err != nil {
		return nil, err
	}
	sys.Tune(fd)
	sys.KeepAlive(fd)
	ln := &Listener{fd: fd, admit: admit, accept: accept}
	ln.loops.Store(new([]*Loop))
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
func (ln *Listener) Addr() netip.AddrPort {
	ln.mutex.RLock()
	defer ln.mutex.RUnlock()
	return sys.LocalAddr(ln.fd)
}

// Spread sets the loops that new streams are dealt to. The accept callback runs on
// each stream's loop. While there are none, clients wait in the kernel's queue.
func (ln *Listener) Spread(loops ...*Loop) {
	loops = slices.Clone(loops)
	ln.mutex.Lock()
	defer ln.mutex.Unlock()
	if ln.fd < 0 {
		return
	}
	ln.loops.Store(&loops)
	watchdog.guard(ln, loops)
	if ln.acceptor == nil || !slices.Contains(loops, ln.acceptor.loop) {
		ln.chooseAcceptor()
	}
}

// leave has another loop watch the socket, if l does. It stays while all are stuck, or tasks would pile up on them.
func (ln *Listener) leave(l *Loop) {
	ln.mutex.Lock()
	defer ln.mutex.Unlock()
	canServe := func(other *Loop) bool { return !other.Stuck() }
	if ln.acceptor != nil && ln.acceptor.loop == l && slices.ContainsFunc(*ln.loops.Load(), canServe) {
		ln.chooseAcceptor()
	}
}

// otherTurns spreads listeners, their helpers and adopted clients over loops.
var otherTurns atomic.Uint32

func (ln *Listener) dismissAcceptor() {
	if a := ln.acceptor; a != nil {
		a.loop.poller.Remove(ln.fd)
		a.loop.Post(a.retire)
		ln.acceptor = nil
	}
}

func (ln *Listener) chooseAcceptor() {
	ln.dismissAcceptor()
	offer(*ln.loops.Load(), &otherTurns, func(l *Loop) bool {
		a := &acceptor{listener: ln, loop: l}
		if l.Post(a.start) {
			ln.acceptor = a
		}
		return ln.acceptor != nil
	})
}

// offer calls take with the loops whose turn it is, those that are stuck last, and reports whether one took the offer.
func offer(loops []*Loop, turns *atomic.Uint32, take func(*Loop) bool) bool {
	if len(loops) > 1 {
		for range loops {
			if l := loops[turns.Add(1)%uint32(len(loops))]; !l.Stuck() && take(l) {
				return true
			}
		}
	}
	return slices.ContainsFunc(loops, take)
}

// Close stops accepting.
func (ln *Listener) Close() {
	ln.mutex.Lock()
	defer ln.mutex.Unlock()
	if ln.fd < 0 {
		return
	}
	ln.link.remove()
	ln.dismissAcceptor()
	watchdog.guard(ln, nil)
	sys.Close(ln.fd)
	ln.fd = -1
	if ln.socket != nil {
		_ = ln.socket.Close()
	}
}

func (ln *Listener) ownerEnded(bool) { ln.Close() }
