// Package loophost declares the calls on a loop that only this module makes: to share sockets with
// package net, to watch its loops, and to drain them at the exit. Package udphost has those on UDP sockets.
package loophost

import (
	"net/netip"
	"syscall"
	"time"
)

// A Loop is an event loop. L, S and F are always eventloop's *Loop, *Stream and *Flow.
type Loop[L, S, F any] interface {
	// Adopt makes a stream of a duplicate of a connection from package net, and calls
	// accept with it on the loop. The caller closes conn, or keeps it for after
	// Detach. Any goroutine may call Adopt. When Listeners wait for descriptors, it goes
	// on into half of the reserve for the rest of the program, and then fails with EMFILE.
	//
	// If the loop is stuck, or gets stuck before it has come to conn, one of standIns takes its place.
	Adopt(conn syscall.Conn, accept func(S), standIns ...L) error
	// Detach lets go of an adopted socket without ending its connection, and then
	// calls done with the input that no Receiver consumed. If the connection breaks
	// first, the stream closes as usual and done is not called. It cannot undo TLS,
	// and filters end with it.
	Detach(s S, done func(unread []byte))
	// MoveIdle gives a dialled stream, plain or TLS and with no filter, to an owner on another loop. That loop calls done
	// with the stream that takes its place, or with nil if the owner has closed, or the peer has sent data or closed.
	// Either way s is closed, and its OnClose callbacks may not be called.
	MoveIdle(s, owner S, done func(S))
	// Filtered reports whether a stream has a filter that has not been removed.
	Filtered(s S) bool

	// PeerClosedFirst reports, once a stream's output has been ended, whether the peer had ended its side by then.
	PeerClosedFirst(s S) bool
	// RelayedTo returns the stream that Relay has joined s to, or nil.
	RelayedTo(s S) S
	// Announce writes a PROXY header to a dialled stream.
	Announce(s S, header []byte)
	// FindDialled tells done whether the peer is a stream or a flow that this loop has dialled. It may take several turns.
	FindDialled(peer Peer, done func(found bool))

	// EvictFlow has the flow of a group that would be missed least closed, and reports whether there was one.
	EvictFlow(group any) bool
	// FlowInMemory calls accept with a flow that has no socket, and then gives that flow the datagrams. What it sends is dropped.
	FlowInMemory(remote, local netip.AddrPort, datagrams [][]byte, accept func(F))
	// Quarantine returns the process's, and AddQuarantine adds another process's to that. Any goroutine may call them.
	Quarantine() Quarantine
	AddQuarantine(Quarantine)

	// TurnDuration returns how long the current turn has lasted, or zero if the loop is waiting. Any goroutine may call it.
	TurnDuration() time.Duration
	// OutOfDescriptors reports whether the process has none left for a new client. Any goroutine may call it.
	OutOfDescriptors() bool
	// Blame has a SlowCallbackError name the function f, until the next Blame or
	// the end of the callback. It is for a callback that calls its users' code.
	Blame(f any)

	// ClosingStreams returns how many streams have been closed and are still delivering their output.
	ClosingStreams() int
	// ResetStuckIfKilled has the kernel reset a stuck loop's unfinished streams if the process ends. Such a loop
	// cannot run ResetIfKilled itself. It does nothing to any other loop. Any goroutine may call it.
	ResetStuckIfKilled()
}

// A Quarantine has the ports that may still get replies for closed flows: how long each must stay unused, by a hash of it and its peer.
type Quarantine map[uint32]time.Duration

// A Peer is a client as a server in this process sees it.
type Peer struct {
	// From is the client's address, and Port the server's.
	From netip.AddrPort
	Port uint16
	UDP  bool
	// Path is the server's, if that is a Unix socket. Its clients have no names, so any that comes from
	// the process PID is this one. PID is AnyProcess if it is not known.
	Path string
	PID  int
	// Forwarded says that the server has taken another address from a PROXY header. A stream whose
	// header was written by Announce is then passed over, since it does not hide its client.
	Forwarded bool
}

// AnyProcess stands for a Peer's PID.
const AnyProcess = -1
