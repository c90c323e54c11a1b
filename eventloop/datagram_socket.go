package eventloop

import (
	"bytes"
	"hash/maphash"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
	"github.com/caddy-ioloop/ioloop/internal/udphost"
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
	drops      *drop.Counts

	hosted  bool
	options udphost.SocketOptions
	stopped bool // it is another process's to read

	flows      map[uint64]*Flow // by their key, and then by flowLife.next, oldest first
	recent     *Flow            // got the last datagram, and shares its peer with no other
	forwarders map[sys.Path]*forwarder
	open       int

	capped      bool // by the process's limit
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
		flows: map[uint64]*Flow{}, forwarders: map[sys.Path]*forwarder{}, capped: true, idleTimeout: udphost.IdleTimeout,
	}
	s.addressing, err = sys.PrepareUDP(fd)
	if err == nil {
		err = s.reader.watch(s.loop, fd, (*readySocket)(s))
	}
	if err != nil {
		sys.Close(fd)
		return nil, err
	}
	s.sender, s.reader.kernelDrops = s.reader.fd, sys.ReceiveDrops(fd)
	s.drops = new(drop.Counts)
	owner.owned().add(&s.link, s)
	return s, nil
}

// Addr returns the address that the socket is bound to.
func (s *DatagramSocket) Addr() netip.AddrPort { return s.own.Local() }

// SetLimits sets how many flows may be open, and the idle timeout that new flows start with. Zero turns either
// off. The defaults are 262,144 in the process, and 2 minutes. At the limit a new peer takes the place of the flow that
// would be missed least, which closes with the cause "evicted". If all are in steady use, its datagram is dropped.
func (s *DatagramSocket) SetLimits(maxFlows int, idleTimeout time.Duration) {
	s.capped, s.maxFlows, s.idleTimeout = false, maxFlows, idleTimeout
}

// Drops returns the counts for the socket, its flows, and the flows that they own.
func (s *DatagramSocket) Drops() *drop.Counts { return s.drops }

// Close sends what has been queued, releases the socket, and closes its flows with [CauseShutdown].
func (s *DatagramSocket) Close() {
	if s.scope.ended {
		return
	}
	s.link.remove()
	s.scope.end(false)
	s.loop.datagrams.out.flush()
	s.loop.unwatch(int(s.reader.fd), s.reader.slot)
	for _, w := range s.forwarders {
		w.forget()
	}
	if !s.stopped { // whoever reads it next may not expect joined datagrams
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
		s.reader.queued = false
		return
	}
	// An error can only be ICMP's word about one of many peers, and does not say which.
	_ = s.reader.read(s, &s.own, r, s)
}

var pathSeed = maphash.MakeSeed()

func hashPath(path *sys.Path) uint64 { return maphash.Comparable(pathSeed, *path) }

// key returns the flow's place in its socket's map.
func (f *Flow) key() uint64 { return hashPath(&f.path) ^ f.client() }

// dispatch gives a datagram to its peer's flow, or to a new one.
func (s *DatagramSocket) dispatch(path *sys.Path, datagram []byte) {
	if bypass := s.options.Bypass; bypass != nil && bypass((*arriving)(s), datagram) {
		return
	}
	if len(s.forwarders) > 0 && s.forwarders[*path] != nil {
		client, rest := s.forwarders[*path].unwrap(datagram)
		if s.offer(path, client, rest) {
			return
		}
	}
	if s.recent != nil && s.recent.path == *path {
		s.recent.deliver(datagram)
	} else if !s.offer(path, 0, datagram) {
		s.openFlow(path, datagram, true)
	}
}

// offer gives a datagram to the flows that claim it. It reports false if it needs a new one.
func (s *DatagramSocket) offer(path *sys.Path, client uint64, datagram []byte) bool {
	var room [maxFlowsOfPeer]*Flow
	takers, asked := s.takers(room[:0], path, client, datagram)
	last := len(takers) - 1
	if last < 0 {
		if asked >= maxFlowsOfPeer {
			s.drop(drop.OverLimit, 1)
		}
		return asked >= maxFlowsOfPeer
	}
	if asked == 1 && client == 0 && takers[0].claimer() == nil {
		s.recent = takers[0]
	}
	for _, f := range takers[:last] {
		withCopy(datagram, f.deliver) // a receiver may change it
	}
	takers[last].deliver(datagram)
	return true
}

// openFlow makes a flow for a datagram. Unless it is listed, it gets no other.
func (s *DatagramSocket) openFlow(path *sys.Path, datagram []byte, listed bool) {
	if s.scope.ended {
		s.drop(drop.Undelivered, 1)
		return
	}
	if !s.admits(path.Remote().Addr()) {
		s.drop(drop.OverLimit, 1)
		return
	}
	f := s.acceptedFlow(*path, listed)
	if s.options.Bypass != nil {
		f.extra().control = bytes.Clone((*arriving)(s).Control())
	}
	s.loop.datagrams.delivery.flow = f
	if s.hosted || f.Host().Enter(s, s.idleTimeout, s.capped) {
		s.accept(f)
	} else {
		f.CloseWith(CauseOverLimit, nil)
	}
	f.deliver(datagram)
}

func (s *DatagramSocket) admits(peer netip.Addr) bool {
	if s.hosted {
		return s.options.Screen == nil || s.options.Screen(peer)
	}
	return s.maxFlows == 0 || s.open < s.maxFlows || s.loop.Host().EvictFlow(s)
}

func (s *DatagramSocket) acceptedFlow(path sys.Path, listed bool) *Flow {
	both := &struct {
		flow Flow
		life flowLife
	}{s.makeFlow(path), flowLife{began: s.loop.clock}}
	f := &both.flow
	f.life = &both.life
	s.open++
	flowBudget.accepted.Add(1)
	s.scope.add(&f.link, f)
	if listed {
		s.list(f)
	}
	return f
}

// remove is for an accepted flow that has been closed.
func (s *DatagramSocket) remove(f *Flow) {
	s.open--
	flowBudget.accepted.Add(-1)
	s.unlist(f)
	if f.client() != 0 {
		s.forwarders[f.path].flowClosed(f)
	}
}

func (s *DatagramSocket) list(f *Flow) {
	f.life.listed, s.recent = true, nil
	key := f.key()
	last := s.flows[key]
	if last == nil {
		s.flows[key] = f
		return
	}
	for last.life.next != nil {
		last = last.life.next
	}
	last.life.next = f
}

func (s *DatagramSocket) unlist(f *Flow) {
	if !f.life.listed {
		return
	}
	key := f.key()
	switch before := s.flows[key]; {
	case before != f:
		for before.life.next != f {
			before = before.life.next
		}
		before.life.next = f.life.next
	case f.life.next != nil:
		s.flows[key] = f.life.next
	default:
		delete(s.flows, key)
	}
	f.life.listed, f.life.next, s.recent = false, nil, nil
}
