// Package layer4test runs handlers and matchers in a unit test, with no Caddy process.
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
	o := new(origin)
	o.conn = layer4.MakeConn(cmp.Or(stream, new(eventloop.Stream)), 1, o)
	o.conn.SetAddrs(netip.MustParseAddrPort(remote), netip.MustParseAddrPort("198.51.100.1:443"))
	return &o.conn
}

type origin struct{ conn layer4.Conn }

func (o *origin) Socket() layer4.Socket       { return o.conn.Stream }
func (*origin) Server() string                { return "test" }
func (*origin) ListensOn(netip.AddrPort) bool { return false }
func (*origin) ListensOnPath(string) bool     { return false }
func (*origin) Admit(layer4.Handler) bool     { return true }
func (*origin) AddrsChanged()                 {}
func (o *origin) Unrouted()                   { o.conn.CloseWith(layer4.CauseNoRoute, nil) }
