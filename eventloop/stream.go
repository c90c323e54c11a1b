package eventloop

import (
	"net"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/budget"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A Stream is a connection on a loop: TCP, Unix or in memory, plain or TLS. Input goes to
// its [Receiver], and nothing is read until it has one.
//
// An accepted stream is not read while its own output is [Stream.Congested], so
// a peer that sends and never reads cannot make memory grow.
type Stream struct {
	link  link
	scope scope
	loop  *Loop

	transport transport
	receiver  Receiver
	relay     *relay
	in, out   buffer.Buffer
	onClose   *closeCallback
	rare      *rareFields

	bytesIn, bytesOut int64

	fd     int32
	slot   slot
	remote packedAddr
	bulk   bulkMark
	spare  spareState
	taken  budget.Purpose // what a dial took its descriptor for
	origin streamOrigin
	state  streamState
	input  inputState
	output outputState
	cause  Cause

	// What the bottom transport has told us.
	watchedFor watchLevel
	fin        finState
	readable   bool
	full       bool // it refused output, and has not asked for more
	urgent     bool // the peer uses TCP's urgent data, at which reads stop short

	// What the receiver has seen and asked for.
	paused bool
	unseen bool // in holds bytes that it should be offered

	filled      bool  // the last read took all that it was allowed to, or was large
	splicesLeft uint8 // before relayed input is copied again

	peerClosedFirst bool
	announced       bool // it was dialled, and began with a header that names its client

	// Where the loop has it noted.
	queued bool // in loop.ready or loop.bulk
	listed bool // in loop.unflushed
}

type streamOrigin uint8

const (
	dialled streamOrigin = iota
	accepted
	adopted // accepted by somebody else, who may still have a descriptor for it
)

type streamState uint8

const (
	open      streamState = iota
	closing               // delivering its output, then ending in order
	aborting              // delivering its output, then resetting
	resetting             // resetting at its next run
	detaching             // sending its output, then letting go of the socket
	spent                 // its connection is over, and it is about to leave its socket to a later dial
	closed
)

func (state streamState) resets() bool { return state == aborting || state == resetting }

// A packedAddr is a netip.AddrPort in little more than half the space, with no zone.
type packedAddr struct {
	ip   [16]byte
	port uint16
}

// rareFields are those that a plain, healthy stream does without. Idle streams are many.
type rareFields struct {
	inputLimit int
	peer       *peerWatch
	lastRead   *readResult // until its result is taken
	drains     []*Future[struct{}]
	pauses     int   // by PauseWhile
	brokenBy   error // the failure of the socket or its TLS
	err        error // the detail of the close's cause
	peerGone   bool  // it has closed for good, so it cannot read either
	isNetConn  bool
	urgent     urgentMarks
	idle       idleWatch
	linger     lingerWatch

	mayBeAbandoned bool // see watchIfUnread
}

func (s *Stream) extra() *rareFields {
	if s.rare == nil {
		s.rare = new(rareFields)
	}
	return s.rare
}

// newStream makes a stream of a socket, which the caller has the loop watch.
func (l *Loop) newStream(fd int, remote netip.AddrPort) *Stream {
	l.streams++
	s := &Stream{loop: l, fd: int32(fd), remote: packedAddr{remote.Addr().As16(), remote.Port()}}
	s.transport = (*plainSocket)(s)
	if l.exiting.Load() {
		sys.ResetOnClose(fd)
	}
	return s
}

// Loop returns the loop that the stream is on.
func (s *Stream) Loop() *Loop         { return s.loop }
func (s *Stream) owned() *scope       { return &s.scope }
func (s *Stream) fail(err error)      { s.Abort(CausePanic, err) }
func (s *Stream) blame() (Owner, any) { return s, s.receiver }

// run follows an event. A bulk stream waits for its turn.
func (s *Stream) run() {
	if s.bulk != 0 {
		s.wake()
	} else {
		s.serve()
	}
}

// serve does what the stream's state allows, within its share of a turn.
func (s *Stream) serve() {
	if s.state == open {
		s.receive()
		s.notePeerClose()
		s.watchIfUnread()
	}
	if s.state != open && s.state != closed {
		s.linger()
	}
}

// wake has the loop run the stream, whether or not its socket has an event.
func (s *Stream) wake() {
	if s.queued {
		return
	}
	s.queued = true
	if s.fd == noSocket {
		s.loop.pairWoken = true
	}
	s.endBulkAfterPause()
	if s.bulk != 0 {
		s.loop.queueBulk((*wokenStream)(s))
	} else {
		s.loop.ready.Push((*wokenStream)(s))
	}
}

type wokenStream Stream

func (w *wokenStream) blame() (Owner, any) { return (*Stream)(w).blame() }

func (w *wokenStream) run() {
	w.queued = false
	(*Stream)(w).noteServed()
	(*Stream)(w).serve()
}

// RemoteAddr returns the peer's address. An IPv4 peer of a dual-stack socket is IPv4; a Unix one is zero.
func (s *Stream) RemoteAddr() netip.AddrPort {
	if s.remote == (packedAddr{}) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(s.remote.ip).Unmap(), s.remote.port)
}

func (s *Stream) isUnix() bool { return s.remote.port == 0 }

// LocalAddr returns the address that the peer is connected to. It is zero for a
// Unix socket, and once the stream's socket has been released.
func (s *Stream) LocalAddr() netip.AddrPort {
	if s.state == closed {
		return netip.AddrPort{}
	}
	return sys.LocalAddr(int(s.fd))
}

// NetAddr turns a stream's address into package net's form.
func NetAddr(address netip.AddrPort) net.Addr {
	if !address.IsValid() {
		return &net.UnixAddr{Net: "unix", Name: "@"}
	}
	return net.TCPAddrFromAddrPort(address)
}

// BytesIn returns how many bytes have been read from the socket, TLS's own included.
func (s *Stream) BytesIn() int64 { return s.bytesIn }

// BytesOut returns how many bytes have been written to the socket, TLS's own included.
func (s *Stream) BytesOut() int64 { return s.bytesOut }

func (s *Stream) noteReceived(n int) {
	s.bytesIn += int64(n)
	s.noteRead(n)
	s.moved()
}

// moved notes progress, for the idle timeout.
func (s *Stream) moved() {
	if s.rare != nil {
		s.rare.idle.lastActive = s.loop.clock
	}
}

type idleWatch struct {
	timeout    time.Duration
	lastActive time.Duration
	delivered  int64 // at the last check
	timer      *Timer
}

// SetIdleTimeout resets the stream once no byte has moved, either way, for the given time. Zero turns that off.
func (s *Stream) SetIdleTimeout(timeout time.Duration) {
	idle := &s.extra().idle
	idle.timer.Cancel()
	*idle = idleWatch{timeout: timeout, lastActive: s.loop.tick()}
	if timeout > 0 && s.state != closed {
		s.checkIdle()
	}
}

// checkIdle runs at most once a timeout, so that moving bytes costs no timer.
func (s *Stream) checkIdle() {
	idle, now := &s.rare.idle, s.loop.clock
	if now-idle.lastActive >= idle.timeout {
		// A slow reader takes bytes from the kernel's queue for long before we get to write again.
		// If it is the partner's reader, our own input waits for it meanwhile.
		delivered, queued := s.delivery()
		if other := s.partner(); other != nil && other.state != closed {
			alsoDelivered, alsoQueued := other.delivery()
			delivered, queued = delivered+alsoDelivered, queued+alsoQueued
		}
		if queued == 0 || delivered == idle.delivered {
			s.Reset(CauseIdleTimeout, nil)
			return
		}
		idle.lastActive, idle.delivered = now, delivered
	}
	idle.timer = CallLater(&s.loop.internal, idle.timeout-(now-idle.lastActive), s.checkIdle)
}
