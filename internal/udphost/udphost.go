// Package udphost declares the calls on eventloop's UDP sockets and flows that only this module makes: to route
// sessions, to share a socket with HTTP/3, and to move sessions to another process. F is always *eventloop.Flow.
package udphost

import (
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop/drop"
)

const (
	// IdleTimeout is the default for every flow. It is how long a NAT must keep a mapping (RFC 4787), on which peers rely.
	IdleTimeout = 2 * time.Minute

	// MaxFlows bounds the process's accepted flows, for the servers that have no limit of their own.
	MaxFlows = 1 << 18

	// MaxHeld is how many bytes a flow holds for a receiver. A datagram takes two more than its size, so the largest fits.
	MaxHeld = 64 << 10
)

// A Socket is a bound UDP socket.
type Socket[F any] interface {
	// Serve makes the host responsible for the socket's flows: each has no timeout and no limit until its Enter.
	// Call it once, in the callback that made the socket.
	Serve(SocketOptions)

	// SendApart has the flows send on a second socket with the same address, so that another server's options, such
	// as QUIC's "don't fragment", do not apply to them. That needs SO_REUSEPORT; after an error they send as before.
	SendApart() error

	// SetDrops has the socket count in drops from now on, so that several sockets can have one total.
	SetDrops(drops *drop.Counts)
	// Descriptor returns the socket's own, which is valid until it closes.
	Descriptor() int

	// SetReading with false leaves all datagrams to another process that has the socket. The flows can still send.
	SetReading(bool)

	// LeaveGroup has the kernel give all further datagrams to the other sockets of its SO_REUSEPORT
	// group, and delivers those that it has. The socket can still send.
	LeaveGroup()

	// Flows returns those that it has accepted and that are open, the newest first.
	Flows() []F

	// Resume makes the flow that another process has described. The socket's accept is not called.
	Resume(FlowState) F

	// PeerHeaders returns each peer's [Input.PeerHeader]. ResumePeerHeaders takes another process's, after its flows.
	PeerHeaders() []PeerHeader
	ResumePeerHeaders([]PeerHeader)
}

// A PeerHeader is a peer's latest header, on its way to another process.
type PeerHeader struct {
	Remote, Local     netip.AddrPort
	Bytes             []byte
	Idle, IdleTimeout time.Duration
}

// SocketOptions are for [Socket.Serve].
type SocketOptions struct {
	// Screen is asked about each peer that has no flow. If it refuses, the datagram is dropped and costs no memory.
	Screen func(peer netip.Addr) bool

	// Bypass sees each datagram first, and no flow gets one that it takes. It may be nil.
	Bypass func(a Arrival, datagram []byte) (taken bool)

	// Fresh says that nobody has read the socket before, so that what the kernel has dropped so far is counted too.
	Fresh bool

	// SkipBroadcasts is for all but one socket of an SO_REUSEPORT group, each of which gets a copy of a broadcast or multicast.
	SkipBroadcasts bool
}

// An Arrival is what is known of a datagram before it has a flow. It is valid until the callback that got it returns.
type Arrival interface {
	RemoteAddr() netip.AddrPort
	// Control returns the control messages that the kernel gave with it, such as its packet info and ECN bits.
	Control() []byte
	// HasFlow reports whether the sender has a flow that takes input.
	HasFlow() bool
}

// A Flow is one peer's datagrams.
type Flow[F any] interface {
	Life
	Input
	Mover[F]

	// Receiver returns what SetReceiver was given.
	Receiver() any
	// Siblings returns the peer's other flows that still take input, oldest first.
	Siblings() []F
	// AvoidFragments drops a datagram of over 1,200 bytes that the path's MTU does not allow, as QUIC's probes require.
	AvoidFragments()
}

// Life is the part of a [Flow] that decides when it ends.
type Life interface {
	// Enter has an accepted flow timed out, and evicted with the others of its group, from now on. If it is
	// capped and the process has MaxFlows, it takes another's place, or reports false if all are in use.
	Enter(group any, idleTimeout time.Duration, capped bool) bool

	// Established reports whether the peer has sent again, a second or more after its first datagram.
	Established() bool
	// OnEstablished has the loop call f at that moment.
	OnEstablished(f func())

	// Owed returns how many replies the flow still expects, and Owe adds to that.
	Owed() int
	Owe(replies int)

	// Unasked is for a dialled flow's receiver. It reports whether the datagram that it has been given was not owed.
	Unasked() bool

	// Now returns the loop's last reading of package clock, by which it judges its flows.
	Now() time.Duration
}

// Input is the part of a [Flow] that has the datagrams which wait for a receiver.
type Input interface {
	// Held yields them, oldest first.
	Held(yield func(datagram []byte) bool)
	// Holding reports whether there is any.
	Holding() bool
	// TakeHeld removes each, and calls f with it.
	TakeHeld(f func(datagram []byte))
	// OnHeld has the loop show f each datagram that comes while there is no receiver, and say whether it was kept. Nil ends that.
	OnHeld(f func(datagram []byte, kept bool))

	// ResortHeld applies Share and CloseRead to the held datagrams but the first. Those that are not the flow's go to another, soon.
	ResortHeld()

	// Deliver gives the flow a datagram as if its peer had sent it.
	Deliver(datagram []byte)

	// Control returns [Arrival.Control] of the first datagram, on a socket with a bypass, until the flow has had a receiver.
	Control() []byte

	// UnwrapEach is for a peer that may name a client in a header on any datagram. The flow keeps the given header. From now
	// on, held ones included, it gets that client's datagrams alone, without their headers.
	UnwrapEach(header []byte, read HeaderReader)
	// UnwrapFirst is for a peer whose port has one client, named only on its first datagram. Unless
	// PeerHeader has it already, header is kept, and is taken off the first held datagram if there is any.
	UnwrapFirst(header []byte)
	// PeerHeader returns a copy of the peer's latest header, until the peer has no flow and has been idle for its last flow's timeout.
	PeerHeader() []byte
}

// A HeaderReader returns the size of a datagram's header, which is 0 if it has none, and a number other than 0 for its client.
type HeaderReader func(datagram []byte) (size int, client uint64)

// A Mover is the part of a [Flow] that takes it to another process.
type Mover[F any] interface {
	// Filters returns how many the flow has.
	Filters() int

	// State describes the flow.
	State() FlowState

	// Release closes a dialled flow but for its socket, which the caller then owns. What is unread stays in the socket.
	Release() (fd int)

	// Adopt makes a dialled flow, which this one owns, of a socket that another process has released. It closes fd if it fails.
	Adopt(fd int, state FlowState) (F, error)
}

// A FlowState is what another process needs to go on with a flow. Versions of the program exchange it by its fields' names.
type FlowState struct {
	Remote, Local     netip.AddrPort
	BytesIn, BytesOut int64
	Age               time.Duration

	Owed                      uint32
	RepliesEach               uint16
	EndsWhenAnswered, Unasked bool

	Established, ReadClosed, Unfragmented bool // of an accepted flow

	PortShare uint8 // of a dialled one
}
