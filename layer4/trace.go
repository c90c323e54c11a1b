package layer4

import (
	"net/netip"
	"time"
)

// A Trace is what the access log says of a client's way to its upstream. Only the clients of a server with `log` have one.
type Trace struct {
	// Route is the last that it entered, named as by [PlaceOf].
	Route string
	// Dials counts the attempts to reach an upstream, and DialDuration is that of the one that connected.
	Dials        int
	DialDuration time.Duration

	local netip.AddrPort // which a closed socket cannot tell
}

type traceKey struct{}

// StartTrace is for the host.
func (c *Client) StartTrace() { c.SetValue(traceKey{}, &Trace{local: c.origin.Socket().LocalAddr()}) }

// Trace returns nil for a client that is not logged.
func (c *Client) Trace() *Trace {
	trace, _ := c.Value(traceKey{}).(*Trace)
	return trace
}
