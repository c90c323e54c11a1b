// Package subroute is the handler subroute, which routes a connection again.
package subroute

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler has routes of its own, which see the stream as it now is: decrypted,
// for example. A connection that none of them keeps is passed on.
type Handler struct {
	layer4.Router
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.subroute", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	subroute {
//		<routes, as layer4.Router.ParseBlock reads them>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) > 0 {
		return line.Errorf("takes no arguments; put %s inside its block", line.Args[0])
	}
	return h.ParseBlock(line, nil)
}

// Prelude implements layer4.Prelude.
func (*Handler) Prelude() {}

var (
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ layer4.Prelude        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
