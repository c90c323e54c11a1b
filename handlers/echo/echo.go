// Package echo is the handler echo, which sends back what it is sent.
package echo

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler sends back what it is sent, and closes after the client has.
type Handler struct{}

// CaddyModule implements caddy.Module.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.echo", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	echo
func (Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Handle implements layer4.Handler.
func (Handler) Handle(c *layer4.Conn) { c.SetReceiver(mirror{}) }

// HandleSession implements layer4.SessionHandler.
func (Handler) HandleSession(s *layer4.Session) { s.SetReceiver(mirror{}) }

// Terminal implements layer4.Terminal.
func (Handler) Terminal() bool { return true }

type mirror struct{}

func (mirror) OnData(s *eventloop.Stream, in []byte) int {
	s.Write(in)
	return len(in)
}

func (mirror) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

func (mirror) OnDatagram(s *layer4.Session, datagram []byte) { s.Send(datagram) }

var (
	_ layer4.Handler        = Handler{}
	_ layer4.SessionHandler = Handler{}
	_ layer4.Terminal       = Handler{}
	_ caddyfile.Unmarshaler = Handler{}
)
