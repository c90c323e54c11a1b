// Package page is the HTTP handler ioloop_status: a read-only page that says whether all is well.
//
// The server writes the whole page, so it works with no script. The script fetches
// it again every few seconds, and copies what has changed into the one on the screen.
package page

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

const directiveName = "ioloop_status"

func init() {
	caddy.RegisterModule(new(Page))
	httpcaddyfile.RegisterHandlerDirective(directiveName, func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		page := new(Page)
		return page, page.UnmarshalCaddyfile(h.Dispenser)
	})
	httpcaddyfile.RegisterDirectiveOrder(directiveName, httpcaddyfile.Before, "respond")
}

// Page is the HTTP handler that shows ioloop's status. It is read-only, and refreshes itself.
type Page struct {
	// Allow holds the clients that may see it: addresses, CIDR ranges or "private_ranges". Default: loopback.
	Allow []string `json:"allow,omitempty"`

	allowed netaddr.Ranges
	root    *root.Root
	process *server.Process
	history *history
}

// CaddyModule implements caddy.Module.
func (*Page) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers." + directiveName, New: func() caddy.Module { return new(Page) }}
}

// UnmarshalCaddyfile reads:
//
//	ioloop_status [<matcher>] {
//		allow <range>...
//	}
func (p *Page) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{"allow": directive.List(&p.Allow)})
}

// Provision implements caddy.Provisioner.
func (p *Page) Provision(ctx caddy.Context) (err error) {
	if len(p.Allow) == 0 {
		p.Allow = []string{"127.0.0.0/8", "::1"}
	}
	p.allowed, err = netaddr.ParseRanges(p.Allow)
	if err != nil {
		return fmt.Errorf("allow: %w", err)
	}
	p.root = root.Of(ctx)
	p.process = server.Of(p.root)
	p.history = useHistory(p.root)
	if site, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		site.RegisterConnContext(withConn)
	}
	return nil
}

// Cleanup implements caddy.CleanerUpper.
func (p *Page) Cleanup() error {
	if p.history != nil {
		p.history.release()
	}
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	if err := p.checkAddress(r); err != nil {
		return caddyhttp.Error(http.StatusForbidden, err)
	}
	if err := p.checkProxies(r); err != nil {
		refuse(w, r, err)
		return nil
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		return caddyhttp.Error(http.StatusMethodNotAllowed, errors.New("the status page is read-only"))
	}

	var page bytes.Buffer
	q := parseQuery(r.URL.Query())
	if err := render(&page, newView(p.gather(r.Context(), q), q)); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", securityPolicy)
	_, err := page.WriteTo(w)
	return err
}

var (
	_ caddyhttp.MiddlewareHandler = (*Page)(nil)
	_ caddy.Provisioner           = (*Page)(nil)
	_ caddy.CleanerUpper          = (*Page)(nil)
	_ caddyfile.Unmarshaler       = (*Page)(nil)
)
