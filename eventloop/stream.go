package eventloop

import (
	"net"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/sys"
)

// A Stream is a connection on a loop: TCP or Unix, plain or TLS. Input goes to
// its [Receiver], and nothing is read until it has one.
//
// An accepted stream is not read while its own output is [Stream.Congested], so
// a peer that sends and never reads cannot make memory grow.
type Stream struct {
	link  link
	scope scope
	loop  *Loop

	receiver Receiver
	sink     *Stream // whose congestion stops our reading: this stream, the one it is relayed to, or none
	in, out  buffer
	pipe     *pipe // spliced output, which goes before out
	tls      *tlsLayer
	onClose  *closeCallback
	rare     *rareFields

	remote            netip.AddrPort
	bytesIn, bytesOut int64

	fd     int32
	state  streamState
	input  inputState
	output outputState
	cause  Cause

	// What the socket has told us.
	readable   bool
	full       bool // the kernel refused output, and has not asked for more
	peerClosed bool // a FIN is in the kernel's queue, or has been read
	sawFIN     bool
	urgent     bool // the peer uses TCP's urgent data, at which reads stop short

	// How it is watched.
	watchedFor watchLevel
	duplicated bool // another descriptor may refer to the socket

	// What the receiver has seen and asked for.
	paused  bool
	unseen  bool // in holds bytes that it should be offered
	toldEOF bool

	splicesLeft uint8 // before relayed input is copied again

	// Where the loop has it noted.
	queued bool // in loop.ready
	listed bool // in loop.unflushed
}

type streamState uint8

const (
	open      streamState = iota
	closing               // delivering its output, then closing in order
	cutting               // delivering its output, then resetting
	resetting             // resetting at its next run
	detaching             // sending its output, then letting go of the socket
	closed
)

// rareFields are those that a plain, healthy stream does without. Idle streams are many.
type rareFields struct {
	inputLimit int
	lastRead   *read // until its result is taken
	drains     []*Future[struct{}]
	fault      error // what broke the socket or its TLS
	err        error // the detail of the close's cause
	idle       idleWatch
	linger     lingerWatch
}

func (s *Stream) extra() *rareFields {
	if s.rare == nil {
		s.rare = new(rareFields)
	}
	return s.rare
}

// A watchLevel only rises. An accepted stream asks for room to write when its socket is first full.
type watchLevel uint8

const (
	noEvents watchLevel = iota
	inputEvents
	allEvents
)

var watchFlags = [...]sys.Flags{
	inputEvents: sys.EdgeTriggered | sys.Readable | sys.Urgent | sys.PeerClosed,
	allEvents:   sys.EdgeTriggered | sys.Readable | sys.Urgent | sys.PeerClosed | sys.Writable,
}

func (s *Stream) watchFor(level watchLevel) {
	if s.state == closed || level <= s.watchedFor {
		return
	}
	var err error
	if s.watchedFor == noEvents {
		err = s.loop.watch(int(s.fd), s, watchFlags[level])
	} else {
		err = s.loop.rewatch(int(s.fd), watchFlags[level])
	}
	if s.watchedFor = level; err != nil {
		s.breakWith(err)
	}
}

// newStream makes a stream of a socket, which the caller has the loop watch.
func (l *Loop) newStream(fd int, remote netip.AddrPort) *Stream {
	l.streams++
	return &Stream{loop: l, fd: int32(fd), remote: remote}
}

// Loop returns the loop that the stream is on.
func (s *Stream) Loop() *Loop         { return s.loop }
func (s *Stream) owned() *scope       { return &s.scope }
func (s *Stream) fail(err error)      { s.Abort(CausePanic, err) }
func (s *Stream) blame() (Owner, any) { return s, s.receiver }

func (s *Stream) notice(flags sys.Flags) {
	if flags&^sys.Writable != 0 {
		s.readable = true
	}
	if flags&(sys.PeerClosed|sys.HungUp) != 0 {
		s.peerClosed = true
	}
	if flags&sys.Urgent != 0 && !s.urgent {
		s.urgent = true
		sys.InlineUrgentData(int(s.fd)) // TCP sockets have it already, and Unix ones do not
	}
	if flags&sys.Failed != 0 {
		if err := sys.TakeError(int(s.fd)); err != nil {
			s.breakWith(err)
		}
	}
	if flags&(sys.Writable|sys.HungUp) != 0 && s.full {
		s.full = false
		s.flush()
	}
}

// run does what the stream's state allows, within its share of a turn.
func (s *Stream) run() {
	if s.state == open {
		s.receive()
	}
	if s.state != open && s.state != closed {
		s.linger()
	}
}

// wake has the loop run the stream, whether or not its socket has an event.
func (s *Stream) wake() {
	if !s.queued {
		s.queued = true
		s.loop.ready.push((*wokenStream)(s))
	}
}

type wokenStream Stream

func (w *wokenStream) blame() (Owner, any) { return (*Stream)(w).blame() }

func (w *wokenStream) run() {
	w.queued = false
	(*Stream)(w).run()
}

// RemoteAddr returns the peer's address. An IPv4 peer of a dual-stack socket is IPv4; a Unix one is zero.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }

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
	idle.timer = CallLater(&s.loop.chores, idle.timeout-(now-idle.lastActive), s.checkIdle)
}
