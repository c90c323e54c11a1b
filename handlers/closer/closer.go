// Package closer is the handler close, which turns a client away.
package closer

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler closes the connection in order, with the cause "refused".
type Handler struct{}

// CaddyModule implements caddy.Module.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.close", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	close
func (Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Provision implements caddy.Provisioner.
func (Handler) Provision(ctx caddy.Context) error {
	layer4.Restrict(ctx, "closes clients")
	return nil
}

// Handle implements layer4.Handler.
func (Handler) Handle(c *layer4.Conn) { c.CloseWith(layer4.CauseRefused, nil) }

// HandleSession implements layer4.SessionHandler.
func (Handler) HandleSession(s *layer4.Session) { s.CloseWith(layer4.CauseRefused, nil) }

// Terminal implements layer4.Terminal.
func (Handler) Terminal() bool { return true }

var (
	_ layer4.Handler        = Handler{}
	_ layer4.SessionHandler = Handler{}
	_ layer4.Terminal       = Handler{}
	_ caddyfile.Unmarshaler = Handler{}
)
