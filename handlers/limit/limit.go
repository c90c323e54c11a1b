// Package limit is the handler "limit": a server's limits on connections, for the clients of one route.
package limit

import (
	"net/netip"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler refuses the clients that are over its limits, and passes the others on.
// Its counts last through a reload that keeps the names of its server and its route.
type Handler struct {
	limits.Config

	route      string
	limit      *limits.Limit
	mayForward func(peer netip.Addr) bool
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.limit", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	limit {
//		max_connections <n>
//		max_connections_per_ip <n>
//		max_connection_rate <n>/<s|m|h> [<burst>]
//		max_connection_rate_per_ip <n>/<s|m|h> [<burst>]
//		ban_for <duration>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) == 0 && len(line.Block()) == 0 {
		return line.Errorf("needs a block with an option, such as max_connections_per_ip 10")
	}
	if err := line.OnlyOptions(h.CaddyfileOptions()); err != nil {
		return err
	}
	if _, err := h.Compile(); err != nil {
		return line.Errorf("%w", err)
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	options, err := h.Compile()
	if err != nil {
		return err
	}
	app, err := layer4.AppOf(ctx)
	if err != nil {
		return err
	}
	server, route := layer4.PlaceOf(ctx)
	h.route = route
	h.limit = limits.Of(root.Of(ctx)).Use(ctx, server, route)
	h.mayForward = layer4.Forwarders(ctx)
	app.OnActive(func() { h.limit.Set(options, layer4.Log()) })
	layer4.RestrictOnward(ctx, "limits clients")
	return nil
}

// Prelude implements layer4.Prelude: a client that only passes here is not yet one that a wrapper keeps.
func (*Handler) Prelude() {}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	if h.admit(&c.Client, c.Stream, c.Abort) {
		c.Next()
	}
}

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) {
	if h.admit(&s.Client, s.Flow, s.CloseWith) {
		s.Next()
	}
}

// A socket is a client's stream or flow.
type socket interface {
	layer4.Socket
	OnClose(func(eventloop.Cause, error))
}

func (h *Handler) admit(c *layer4.Client, s socket, refuse func(eventloop.Cause, error)) bool {
	pass, why := h.limit.Admit(c, limits.KindOf(c, s, h.mayForward))
	if why == nil {
		s.OnClose(pass.Closed)
		return true
	}
	if t := c.Trace(); t.Watched() {
		t.Printf("refused: %v", why)
	}
	if entry := limits.Warning(layer4.Log(), why); entry != nil {
		entry.Write(c.LogField(), zap.String("route", h.route))
	}
	refuse(eventloop.CauseOverLimit, why)
	return false
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Prelude        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
