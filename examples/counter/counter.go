// Package counter is an ioloop handler that answers each datagram with its number in its session.
package counter

import (
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler numbers datagrams.
type Handler struct{}

// CaddyModule gives the handler its name: counter.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.counter", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads: counter
func (*Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// HandleSession is called once for each client address and port.
func (*Handler) HandleSession(s *layer4.Session) { s.SetReceiver(new(count)) }

// A count is one session's state, and goes when the session has been idle for long enough.
type count struct{ seen int }

func (c *count) OnDatagram(s *layer4.Session, _ []byte) {
	c.seen++
	s.Send([]byte(strconv.Itoa(c.seen)))
}
