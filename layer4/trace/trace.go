// Package trace records a client's way through the routes, for the access log and for
// the commands trace and explain. Routing reports matchers and handlers by itself.
// A handler that makes a choice of its own can add a line:
//
//	if t := c.Trace(); t.Watched() {
//		t.Printf("shard %d has this user", shard)
//	}
package trace

import (
	"fmt"
	"net/netip"
	"time"
)

// A Trace belongs to one client, and so to its loop. Only a client that is logged or watched has one.
type Trace struct {
	// Route names the last one whose handler the client reached.
	Route string
	// Dials counts the attempts to reach an upstream, and DialDuration is that of the one that connected.
	Dials        int
	DialDuration time.Duration
	// Local is the address that the client connected to, which a closed socket cannot tell.
	Local netip.AddrPort

	// Observe is given each event, and must not block. It is nil if nobody watches.
	Observe func(Event)
	// Imagined is set for the client of explain, for which nothing may reach another machine.
	Imagined bool
}

// Key is that of a client's Trace among its values.
type Key struct{}

// Watched reports whether anybody observes the client. It may be called on a nil Trace.
func (t *Trace) Watched() bool { return t != nil && t.Observe != nil }

// Printf adds a line, which is escaped before it is shown. Ask Watched first, since passing the arguments allocates.
func (t *Trace) Printf(format string, args ...any) {
	if t.Watched() {
		t.Observe(Event{Kind: Noted, Text: fmt.Sprintf(format, args...)})
	}
}

// An Event is one step of a client's way. Routing only copies names into it, so that a loop formats no text.
type Event struct {
	Kind  Kind
	Route string
	Text  string
}

// A Kind says what has happened, and what an Event's Text is.
type Kind uint8

// These are all the kinds.
const (
	Noted   Kind = iota // Text is the whole line.
	Opened              // Text is the whole line, and holds nothing that a client chose.
	Missed              // The matcher named in Text said no.
	Waiting             // The matcher named in Text needs more input.
	Taken               // The client enters the route.
	Handled             // The handler named in Text gets the client.
	Closed              // Text has the cause.
)

// String returns the event's line. It may hold a client's text.
func (e Event) String() string {
	switch e.Kind {
	case Missed:
		return "route " + e.Route + ": " + e.Text + " says no"
	case Waiting:
		return "route " + e.Route + ": " + e.Text + " waits for input"
	case Taken:
		return "route " + e.Route + ": taken"
	case Handled:
		return "handler " + e.Text
	case Closed:
		return "closed: " + e.Text
	default:
		return e.Text
	}
}
