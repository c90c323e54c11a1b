package eventloop

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	// Tuning a socket takes five system calls, which a query and its answer are better without.
	// It is done at the first large datagram, or after a few small ones.
	largeDatagram         = 1000
	datagramsBeforeTuning = 8
)

// ConnectFlow opens a UDP flow to an IP address, with a socket of its own, on which only that
// peer's datagrams arrive. Nothing is sent, so there is nothing to wait for. A failure is a [*net.OpError].
// It wraps EMFILE or EADDRNOTAVAIL if flows have all the descriptors or ports that they may.
// Shortly before that, each call evicts an accepted flow that owns a dialled one, unless all are in steady use.
//
// The flow belongs to owner, and is closed when that ends. Of the Dialer, TLS and Timeout do not apply.
func (dialer Dialer) ConnectFlow(owner Owner, remote netip.AddrPort) (*Flow, error) {
	if owner.owned().ended {
		return nil, ErrCanceled
	}
	within, home := flowHome(owner)
	if flowBudget.scarce() {
		home.loop.evictOne(within, func(key tableKey) bool { return key.dials })
	}
	if owner.owned().ended { // it belonged to the evicted flow
		return nil, ErrCanceled
	}
	f, err := dialer.connectFlow(home, remote)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "udp", Addr: net.UDPAddrFromAddrPort(remote), Err: err}
	}
	owner.owned().add(&f.link, f)
	if within != nil {
		f.replies.each = within.replies.each
		within.noteDialling()
	}
	return f, nil
}

// noteDialling makes a flow one of those that are evicted when sockets are scarce.
func (f *Flow) noteDialling() {
	if f.life == nil || f.life.table == nil || f.life.table.dials {
		return
	}
	key := f.life.table.tableKey
	key.dials = true
	f.moveTo(key)
}

// flowHome returns the flow that owner is, if any, and the socket whose counts owner's dialled flows share.
func flowHome(owner Owner) (within *Flow, home *DatagramSocket) {
	if is, ok := owner.(interface{ flow() *Flow }); ok {
		return is.flow(), is.flow().home
	}
	unbound := &owner.Loop().datagrams.unbound
	if unbound.loop == nil {
		unbound.loop, unbound.drops = owner.Loop(), new(drop.Counts)
	}
	return nil, unbound
}

func (dialer Dialer) connectFlow(home *DatagramSocket, remote netip.AddrPort) (*Flow, error) {
	switch ip := remote.Addr().Unmap(); ip { // as Linux reads these
	case netip.Addr{}:
		return nil, syscall.EDESTADDRREQ
	case netip.IPv4Unspecified():
		remote = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), remote.Port())
	case netip.IPv6Unspecified():
		remote = netip.AddrPortFrom(netip.IPv6Loopback(), remote.Port())
	default:
		remote = netip.AddrPortFrom(ip, remote.Port())
	}
	if dialer.Permit != nil {
		if err := dialer.Permit(remote); err != nil {
			return nil, err
		}
	}
	for range portTries {
		reader, err := dialer.openSocket(home.loop, remote)
		if err != nil {
			return nil, err
		}
		path := sys.NewPath(remote, sys.LocalAddr(int(reader.fd)))
		toItself := path.Local() == path.Remote() // it was given the very port that it dialled, so nothing listens there
		if !toItself && !flowBudget.quarantine.has(&path) {
			return home.dialledFlow(path, reader), nil
		}
		spareSocket{reader.fd, reader.slot}.close(home.loop, reader.portShare)
		if toItself {
			return nil, os.NewSyscallError("connect", syscall.ECONNREFUSED)
		}
	}
	return nil, errPortsInQuarantine
}

func (s *DatagramSocket) dialledFlow(path sys.Path, reader datagramReader) *Flow {
	f := new(s.makeFlow(path))
	f.dialled, f.reader = true, reader
	s.loop.watched.at(reader.slot).watcher = (*readyFlow)(f)
	return f
}

// openSocket returns one that is connected and watched, though its events go to nobody yet.
func (dialer *Dialer) openSocket(l *Loop, remote netip.AddrPort) (reader datagramReader, err error) {
	var buffer [4]netip.AddrPort
	sources := dialer.sourcesFor(remote, buffer[:0])
	reader.bound = len(sources) > 0
	reader.portShare = portShareOf(len(sources), dialer.Transparent && reader.bound)
	if !reader.bound {
		if spare, ok := l.datagrams.spares.reuse(l, remote); ok {
			reader.fd, reader.slot = spare.fd, spare.slot
			return reader, nil
		}
	}
	if err := flowBudget.take(reader.portShare); err != nil {
		return reader, err
	}
	fd, err := dialer.connectFrom(l, sources, remote, sys.ConnectUDP)
	if err == nil {
		err = reader.watch(l, fd, ignoredEvents{})
		if err != nil {
			sys.Close(fd)
		}
	}
	if err != nil {
		flowBudget.release(reader.portShare)
	}
	return reader, err
}

func (f *Flow) noteTraffic(size int) {
	if f.traffic > datagramsBeforeTuning {
		return
	}
	f.traffic++
	if f.traffic > datagramsBeforeTuning || size >= largeDatagram {
		f.traffic = datagramsBeforeTuning + 1
		sys.TuneForBulk(int(f.reader.fd))
	}
}

type readyFlow Flow

func (r *readyFlow) notice(flags sys.Flags) {
	if flags&sys.Failed == 0 {
		return
	}
	if err := sys.TakeError(int(r.reader.fd)); err != nil {
		(*Flow)(r).noteError(err)
	}
	sys.DiscardErrors(int(r.reader.fd))
}

func (r *readyFlow) blame() (Owner, any) { return (*Flow)(r), r.receiver }
func (r *readyFlow) run()                { r.reader.ready(r.home.loop, (*flowRead)(r)) }

type flowRead Flow

func (r *flowRead) blame() (Owner, any) { return (*Flow)(r), r.receiver }

func (r *flowRead) run() {
	if err := r.reader.read(r.home, &r.path, r, r); err != nil {
		(*Flow)(r).noteError(err)
	}
}

func (r *flowRead) dispatch(path *sys.Path, datagram []byte) {
	switch f := (*Flow)(r); {
	case !path.SamePeer(&f.path): // it came before the socket was connected
		f.Drop(drop.Stranger, 1)
	case f.Closed():
		f.Drop(drop.Late, 1)
	default:
		f.home.loop.datagrams.delivery.unasked = f.replies.owed == 0
		f.replies.reply()
		f.noteTraffic(len(datagram))
		f.deliver(datagram)
	}
}

// noteError passes on an error of a dialled flow's socket, unless it is about a datagram's size or this machine's memory.
func (f *Flow) noteError(err error) {
	for _, local := range [...]error{syscall.EMSGSIZE, syscall.EINVAL, syscall.EIO, syscall.ENOBUFS, syscall.ENOMEM} {
		if errors.Is(err, local) {
			return
		}
	}
	if f.bytesIn == 0 && f.replies.owed == uint32(f.replies.each) {
		f.replies.owed = 0 // its only datagram did not arrive
	}
	CallSoon(f, func() { f.unreachable(err) })
}

// closeSocket is for a dialled flow that has been closed.
func (f *Flow) closeSocket() {
	if f.reader.fd < 0 { // another process has it
		return
	}
	f.flushOwn()
	f.quarantineIfOwed()
	if l := f.home.loop; !l.datagrams.spares.keep(f) {
		spareSocket{f.reader.fd, f.reader.slot}.close(l, f.reader.portShare)
		f.reader.fd = -1
	}
}
