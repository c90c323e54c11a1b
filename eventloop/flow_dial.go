package eventloop

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	// lateReplyWait is how long a closed flow keeps its port while a reply may still come. The kernel
	// would soon give the port to another flow, which would take that reply for its own.
	lateReplyWait = 5 * time.Second

	// Tuning a socket takes five system calls, which a query and its answer are better without.
	// It is done at the first large datagram, or after a few small ones.
	largeDatagram         = 1000
	datagramsBeforeTuning = 8
)

// ConnectFlow opens a UDP flow to an IP address, with a socket of its own, on which only that
// peer's datagrams arrive. Nothing is sent, so there is nothing to wait for. A failure is a [*net.OpError].
// It wraps EMFILE or EADDRNOTAVAIL if flows have all the descriptors or ports that they may.
//
// The flow belongs to owner, and is closed when that ends. Of the Dialer, TLS and Timeout do not apply.
func (dialer Dialer) ConnectFlow(owner Owner, remote netip.AddrPort) (*Flow, error) {
	if owner.owned().ended {
		return nil, ErrCanceled
	}
	f, err := dialer.connectFlow(flowHome(owner), remote)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "udp", Addr: net.UDPAddrFromAddrPort(remote), Err: err}
	}
	owner.owned().add(&f.link, f)
	return f, nil
}

func flowHome(owner Owner) *DatagramSocket {
	if within, ok := owner.(interface{ flow() *Flow }); ok {
		return within.flow().home
	}
	unbound := &owner.Loop().datagrams.unbound
	if unbound.loop == nil {
		unbound.loop, unbound.drops = owner.Loop(), new(Drops)
	}
	return unbound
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
	reader, err := dialer.openSocket(home.loop, remote)
	if err != nil {
		return nil, err
	}
	f := home.newFlow(sys.NewPath(remote, sys.LocalAddr(int(reader.fd))))
	if f.LocalAddr() == f.RemoteAddr() { // it was given the very port that it dialled, so nothing listens there
		spareSocket{reader.fd, reader.slot}.close(home.loop, reader.portShare)
		return nil, os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	f.dialled, f.replies.each, f.reader = true, 1, reader
	home.loop.watched.at(reader.slot).watcher = (*readyFlow)(f)
	return f, nil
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
		if err = reader.watch(l, fd, ignoredEvents{}); err != nil {
			sys.Close(fd)
		}
	}
	if err != nil {
		flowBudget.release(reader.portShare)
	}
	return reader, err
}

// A replyCount says how many datagrams a dialled flow's peer still owes.
type replyCount struct {
	outstanding uint32
	each        uint16
	unasked     bool // the peer has sent more than it owed, and so may do that again
}

func (r *replyCount) sent() {
	r.outstanding = min(r.outstanding+uint32(r.each), math.MaxInt32)
}

func (r *replyCount) received() {
	if r.outstanding > 0 {
		r.outstanding--
	} else {
		r.unasked = true
	}
}

// ExpectReplies says how many replies each datagram that a dialled flow sends from now on will get. The default
// is 1. A flow that is closed with a reply outstanding keeps its port for 5 s, so that no other flow can get that reply.
func (f *Flow) ExpectReplies(each uint16) { f.replies.each = each }

// Outstanding returns how many replies a dialled flow still expects.
func (f *Flow) Outstanding() int { return int(f.replies.outstanding) }

func (f *Flow) noteTraffic(size int) {
	if f.traffic > datagramsBeforeTuning {
		return
	}
	if f.traffic++; f.traffic > datagramsBeforeTuning || size >= largeDatagram {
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
		f.Drop(DropStranger, 1)
	case f.Closed():
		f.Drop(DropLate, 1)
	default:
		f.replies.received()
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
	if f.bytesIn == 0 {
		f.replies.outstanding = 0 // nobody is there to reply
	}
	CallSoon(f, func() { f.unreachable(err) })
}

// releaseOrLinger closes a closed flow's socket, once no reply is to be expected.
func (f *Flow) releaseOrLinger() {
	l := f.home.loop
	if l.datagrams.out.last(f) != nil {
		l.datagrams.out.flush()
	}
	owed := f.replies.outstanding > 0 || f.replies.unasked
	if !owed && l.datagrams.spares.keep(f) {
		return
	}
	wait := lateReplyWait
	if f.cause != CauseDone && f.cause != CauseIdleTimeout {
		wait -= f.IdleFor() // its descriptor may be what it was closed for
	}
	lingering := (*lingeringFlow)(f)
	flowBudget.countLingering(f.reader.portShare, 1)
	if !owed || wait <= 0 || !l.internal.add(&f.link, lingering) {
		lingering.release()
		return
	}
	CallLater(&l.internal, wait, lingering.release)
}

type lingeringFlow Flow

func (f *lingeringFlow) ownerEnded(bool) { f.release() }

func (f *lingeringFlow) release() {
	f.link.remove()
	f.home.loop.forget(f.reader.slot)
	f.reader.close()
	flowBudget.countLingering(f.reader.portShare, -1)
	flowBudget.release(f.reader.portShare)
}
