package eventloop

import (
	"bytes"
	"hash/maphash"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

const (
	defaultMaxFlows        = 1 << 16
	defaultFlowIdleTimeout = 2 * time.Minute
)

// A DatagramSocket is a bound UDP socket on a loop. It sorts what arrives into flows, by who sent it and to which address.
type DatagramSocket struct {
	link  link
	scope scope // its flows
	loop  *Loop

	reader     datagramReader
	sender     int32 // the reader's descriptor, until SendApart
	addressing sys.Addressing
	own        sys.Path
	accept     func(*Flow)
	screen     func(netip.Addr) bool
	bypass     func(Arrival, []byte) bool
	drops      *Drops
	stopped    bool // by StopReading

	flows       map[uint64]*Flow // by the hash of their path, and then by Flow.next, oldest first
	recent      *Flow            // got the last datagram, and shares its peer with no other
	open        int
	maxFlows    int
	idleTimeout time.Duration
}

// ListenDatagrams binds a "udp", "udp4" or "udp6" address, as [net.ListenPacket]
// does. It calls accept with a new Flow for each new peer, just before that flow
// gets its first datagram. Once the loop runs, give an IP address: a host name would block it.
func ListenDatagrams(owner Owner, network, address string, accept func(*Flow)) (*DatagramSocket, error) {
	local, err := net.ResolveUDPAddr(network, address)
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP(network, local)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return ServeDatagrams(owner, socket, accept)
}

// ServeDatagrams is ListenDatagrams on a socket that is bound already. It works on a duplicate: the caller
// still closes socket. The caller may send on it too, but must not read it.
func ServeDatagrams(owner Owner, socket syscall.Conn, accept func(*Flow)) (*DatagramSocket, error) {
	if owner.owned().ended {
		return nil, ErrCanceled
	}
	fd, err := duplicate(socket)
	if err != nil {
		return nil, err
	}
	local := sys.LocalAddr(fd)
	s := &DatagramSocket{
		loop: owner.Loop(), own: sys.NewPath(netip.AddrPort{}, local), accept: accept,
		flows: map[uint64]*Flow{}, maxFlows: defaultMaxFlows, idleTimeout: defaultFlowIdleTimeout,
	}
	if s.addressing, err = sys.PrepareUDP(fd); err == nil {
		err = s.reader.watch(s.loop, fd, (*readySocket)(s))
	}
	if err != nil {
		sys.Close(fd)
		return nil, err
	}
	s.sender, s.reader.kernelDrops = s.reader.fd, sys.ReceiveDrops(fd)
	s.drops = new(Drops)
	owner.owned().add(&s.link, s)
	return s, nil
}

// CountEarlierDrops adds to the socket's drops what the kernel dropped before ServeDatagrams, which is otherwise
// taken to be an earlier reader's. Call it in the same callback.
func (s *DatagramSocket) CountEarlierDrops() { s.reader.kernelDrops = 0 }

// Addr returns the address that the socket is bound to.
func (s *DatagramSocket) Addr() netip.AddrPort { return s.own.Local() }

// SetLimits sets how many flows may be open, beyond which a new peer's datagrams are dropped, and
// the idle timeout that new flows start with. Zero turns either off. The defaults are 65,536 and 2 minutes.
func (s *DatagramSocket) SetLimits(maxFlows int, idleTimeout time.Duration) {
	s.maxFlows, s.idleTimeout = maxFlows, idleTimeout
}

// SetScreen has the loop ask screen about each peer that has no flow. If it refuses, the datagram is dropped and costs no memory.
func (s *DatagramSocket) SetScreen(screen func(peer netip.Addr) bool) { s.screen = screen }

// Drops returns the counts for the socket, its flows, and the flows that they own.
func (s *DatagramSocket) Drops() *Drops { return s.drops }

// SetDrops has the socket count in drops from now on, so that several sockets can have one total.
func (s *DatagramSocket) SetDrops(drops *Drops) { s.drops = drops }

// Close sends what has been queued, releases the socket, and closes its flows with [CauseShutdown].
func (s *DatagramSocket) Close() {
	if s.scope.ended {
		return
	}
	s.link.remove()
	s.scope.end(false)
	s.loop.datagrams.out.flush()
	s.loop.unwatch(int(s.reader.fd), s.reader.slot)
	if s.bypass != nil {
		sys.StopJoining(int(s.reader.fd))
	}
	if s.sender != s.reader.fd {
		sys.Close(int(s.sender))
	}
	s.reader.close()
	s.sender = s.reader.fd
}

func (s *DatagramSocket) ownerEnded(bool) { s.Close() }

type readySocket DatagramSocket

func (r *readySocket) notice(sys.Flags)    {}
func (r *readySocket) blame() (Owner, any) { return nil, r.accept }
func (r *readySocket) run()                { r.reader.ready(r.loop, (*socketRead)(r)) }

type socketRead DatagramSocket

func (r *socketRead) blame() (Owner, any) { return nil, r.accept }

func (r *socketRead) run() {
	s := (*DatagramSocket)(r)
	if s.stopped {
		return
	}
	// An error can only be ICMP's word about one of many peers, and does not say which.
	_ = s.reader.read(s, &s.own, r, s)
}

var pathSeed = maphash.MakeSeed()

func hashPath(path *sys.Path) uint64 { return maphash.Comparable(pathSeed, *path) }

// dispatch gives a datagram to its peer's flow, or to a new one.
func (s *DatagramSocket) dispatch(path *sys.Path, datagram []byte) {
	if s.bypass != nil && s.bypass(Arrival{s, path}, datagram) {
		return
	}
	if s.recent != nil && s.recent.path == *path {
		s.recent.deliver(datagram)
		return
	}
	var room [maxFlowsOfPeer]*Flow
	takers, asked := s.takers(room[:0], path, datagram)
	if asked == 1 && len(takers) == 1 && takers[0].claimer() == nil {
		s.recent = takers[0]
	}
	switch last := len(takers) - 1; {
	case last >= 0:
		for _, f := range takers[:last] {
			withCopy(datagram, f.deliver) // a receiver may change it
		}
		takers[last].deliver(datagram)
	case asked == maxFlowsOfPeer:
		s.drop(DropOverLimit, 1)
	default:
		s.openFlow(path, datagram, true)
	}
}

// openFlow makes a flow for a datagram. Unless it is listed, it gets no other.
func (s *DatagramSocket) openFlow(path *sys.Path, datagram []byte, listed bool) {
	switch {
	case s.scope.ended:
		s.drop(DropUndelivered, 1)
		return
	case s.maxFlows > 0 && s.open >= s.maxFlows, s.screen != nil && !s.screen(path.Remote().Addr()):
		s.drop(DropOverLimit, 1)
		return
	}
	f := s.newFlow(*path)
	if s.bypass != nil {
		f.extra().control = bytes.Clone(Arrival{s, path}.Control())
	}
	s.open++
	s.scope.add(&f.link, f)
	if listed {
		s.list(f)
	}
	if s.idleTimeout > 0 {
		f.SetIdleTimeout(s.idleTimeout)
	}
	s.loop.datagrams.delivery.flow = f
	s.accept(f)
	f.deliver(datagram)
}

func (s *DatagramSocket) list(f *Flow) {
	f.listed, s.recent = true, nil
	hash := hashPath(&f.path)
	last := s.flows[hash]
	if last == nil {
		s.flows[hash] = f
		return
	}
	for last.next != nil {
		last = last.next
	}
	last.next = f
}

func (s *DatagramSocket) unlist(f *Flow) {
	if !f.listed {
		return
	}
	hash := hashPath(&f.path)
	switch before := s.flows[hash]; {
	case before != f:
		for before.next != f {
			before = before.next
		}
		before.next = f.next
	case f.next != nil:
		s.flows[hash] = f.next
	default:
		delete(s.flows, hash)
	}
	f.listed, f.next, s.recent = false, nil, nil
}
