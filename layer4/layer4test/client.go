package layer4test

import (
	"cmp"
	"net/netip"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// NewConn returns the connection of a stream whose client is at remote. Its server has
// no limits, and closes it if no route is left. A test that only asks a matcher may
// give a nil stream.
func NewConn(stream *eventloop.Stream, remote string) *layer4.Conn {
	return &newOrigin(cmp.Or(stream, new(eventloop.Stream)), 1, remote).conn
}

const clientAddr, serverAddr = "192.0.2.1:1000", "198.51.100.1:443"

// An origin is the host's side of a connection.
type origin struct {
	noLimits
	conn layer4.Conn
	next *echo // takes it if no route is left
}

func newOrigin(stream *eventloop.Stream, id uint64, remote string) *origin {
	o := new(origin)
	o.conn = layer4.Host{}.MakeConn(stream, id, o)
	o.conn.SetAddrs(netip.MustParseAddrPort(remote), netip.MustParseAddrPort(serverAddr))
	return o
}

// noLimits is the server of an origin, which admits every client.
type noLimits struct{}

func (noLimits) Server() string                { return "test" }
func (noLimits) ListensOn(netip.AddrPort) bool { return false }
func (noLimits) ListensOnPath(string) bool     { return false }
func (noLimits) Admit(layer4.Handler) bool     { return true }
func (noLimits) AddrsChanged()                 {}

func (o *origin) Socket() layer4.Socket { return o.conn.Stream }

func (o *origin) Unrouted() {
	if o.next == nil {
		o.conn.CloseWith(layer4.CauseNoRoute, nil)
		return
	}
	if o.next.result != nil {
		o.next.result.Passed = true
	}
	o.conn.SetReceiver(o.next)
}
