// Package tracing turns the events of clients into the lines of the commands trace and explain, and gives them to watchers.
package tracing

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

// A Line is an event of one client.
type Line struct {
	trace.Event
	ID  uint64
	Age time.Duration // of the client
}

// String is safe for a terminal.
func (l Line) String() string {
	if l.Kind == trace.Noted || l.Kind == trace.Closed {
		l.Text = layer4.Printable(l.Text)
	}
	return l.Event.String()
}

// A follower adds to a client's events what has been learned about it, and leaves out those that repeat.
type follower struct {
	client *layer4.Client
	began  time.Duration
	emit   func(Line)

	address    netip.AddrPort
	serverName string
	objections []trace.Event // to the route that is being asked, which is asked again for each piece of input
}

// Follow emits a new client's first line, and returns the function that observes the rest.
func Follow(c *layer4.Client, server string, emit func(Line)) func(trace.Event) {
	f := &follower{client: c, began: clock.Now(), emit: emit, address: c.RemoteAddr()}
	f.say(opened(c.IsDatagram(), f.address, c.LocalAddr(), server))
	return f.observe
}

func opened(datagrams bool, remote, local netip.AddrPort, server string) trace.Event {
	var text string
	switch {
	case datagrams:
		text = fmt.Sprintf("udp %v to %v", remote, local)
	case remote.IsValid():
		text = fmt.Sprintf("tcp %v to %v", remote, local)
	default:
		text = "unix client"
	}
	return trace.Event{Kind: trace.Opened, Text: text + ", server " + server}
}

func (f *follower) observe(e trace.Event) {
	if address := f.client.RemoteAddr(); address != f.address {
		f.address = address
		f.say(trace.Event{Text: "the real client is " + address.String()})
	}
	if name := f.client.ServerName(); name != f.serverName && name != "" {
		f.serverName = name
		f.say(trace.Event{Text: "server name " + name})
	}
	if !f.repeats(e) {
		f.say(e)
	}
}

func (f *follower) repeats(e trace.Event) bool {
	isObjection := e.Kind == trace.Missed || e.Kind == trace.Waiting
	if !isObjection || len(f.objections) > 0 && f.objections[0].Route != e.Route {
		f.objections = f.objections[:0]
	}
	if slices.Contains(f.objections, e) {
		return true
	}
	if isObjection {
		f.objections = append(f.objections, e)
	}
	return false
}

func (f *follower) say(e trace.Event) {
	f.emit(Line{Event: e, ID: f.client.ID(), Age: clock.Now() - f.began})
}

// Closed returns the event of a client's close.
func Closed(cause fmt.Stringer, err error, bytesIn, bytesOut int64) trace.Event {
	text := fmt.Sprintf("%v, %d bytes in, %d out", cause, bytesIn, bytesOut)
	return trace.Event{Kind: trace.Closed, Text: withError(text, err)}
}

func withError(text string, err error) string {
	if err == nil {
		return text
	}
	return text + ": " + err.Error()
}
