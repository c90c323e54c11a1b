// Package ready is the HTTP handler ioloop_ready, which tells a load balancer whether this instance can serve.
package ready

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/app"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const name = "ioloop_ready"

func init() {
	caddy.RegisterModule(new(Handler))
	httpcaddyfile.RegisterHandlerDirective(name, func(helper httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h := new(Handler)
		return h, h.UnmarshalCaddyfile(helper.Dispenser)
	})
	httpcaddyfile.RegisterDirectiveOrder(name, httpcaddyfile.Before, "error") // and so before an ioloop_status with no matcher
}

// Handler answers 200 while no loop is stuck and each of its pools has an available upstream, and otherwise 503.
type Handler struct {
	// Pools are the names of declared pools.
	Pools []string `json:"pools,omitempty"`

	root *root.Root
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers." + name, New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	ioloop_ready [<matcher>] [<pool>...]
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Block()) > 0 {
		return line.Errorf("takes no block; write for example %s /ready db", name)
	}
	h.Pools = line.Args
	return nil
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	h.root = root.Of(ctx)
	if len(h.Pools) == 0 {
		return nil
	}
	module, err := ctx.App("ioloop")
	if err != nil {
		return err
	}
	declared := slices.Collect(maps.Keys(module.(*app.App).Pools))
	for _, pool := range h.Pools {
		switch {
		case len(declared) == 0:
			return fmt.Errorf("there is no pool %q; declare it in the ioloop block, as in pool %[1]s 10.0.0.1:5432", pool)
		case !slices.Contains(declared, pool):
			return fmt.Errorf("there is no pool %q; %s", pool, directive.Suggest(pool, declared))
		}
	}
	return nil
}

// ServeHTTP takes any method, since HAProxy's check sends OPTIONS. Anybody may ask, so the answer names no address.
func (h *Handler) ServeHTTP(w http.ResponseWriter, _ *http.Request, _ caddyhttp.Handler) error {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	answer := "ready\n"
	if problems := status.Unready(h.root, h.Pools); len(problems) > 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		answer = "not ready\n"
		for _, problem := range problems {
			answer += problem.String() + "\n"
		}
	}
	_, err := fmt.Fprint(w, answer)
	return err
}

var (
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyfile.Unmarshaler       = (*Handler)(nil)
)
