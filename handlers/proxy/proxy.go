// Package proxy is the handler proxy, which relays a connection to one of its upstreams.
package proxy

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler relays a connection to one of its upstreams.
type Handler struct {
	upstream.Config

	pool *upstream.Pool
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.proxy", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads what [upstream.Config.ReadCaddyfile] shows.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return h.ReadCaddyfile(directive.Read(d), nil)
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.pool, err = upstream.NewPool(ctx, h.Config)
	return err
}

// Cleanup implements caddy.CleanerUpper. Open connections go on.
func (h *Handler) Cleanup() error {
	h.pool.Close()
	return nil
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return true }

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddy.CleanerUpper    = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
