// Package lookup is the handler lookup, which asks an HTTP service whether to admit a connection, and where to send it.
package lookup

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

const (
	defaultTimeout   = 2 * time.Second
	defaultCacheSize = 10_000
	maxAnswer        = 64 << 10
)

var source = &layer4.Source{Providers: "the lookup handler"}

func init() {
	caddy.RegisterModule(new(Handler))
	layer4.RegisterPlaceholders("l4.lookup.", source, fieldPlaceholder)
	layer4.RegisterMetrics(collector{})
}

// Handler asks an HTTP service about each new connection. A 2xx answer passes it
// on, with the fields of a JSON object as the placeholders {l4.lookup.*}. Anything
// else closes it. The default timeout is 2s.
type Handler struct {
	httpservice.Config

	// Cache is how long an admission or a refusal is remembered. Default: off.
	Cache caddy.Duration `json:"cache,omitempty"`

	// CacheSize is how many answers are remembered. Default: 10000.
	CacheSize int `json:"cache_size,omitempty"`

	// StaleIfError is how long past its time an answer serves while the service fails. Default: off.
	StaleIfError caddy.Duration `json:"stale_if_error,omitempty"`

	service   *httpservice.Service
	cache     *cache
	caches    *Caches
	directive string // the cache's key in caches
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.lookup", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	switch {
	case h.Cache < 0 || h.CacheSize < 0 || h.StaleIfError < 0:
		return errors.New("cache, cache_size or stale_if_error is negative; write a value above 0")
	case h.Cache == 0 && (h.CacheSize > 0 || h.StaleIfError > 0):
		return errors.New("cache_size and stale_if_error need a cache; add for example cache 30s")
	}
	source.Provide(ctx)
	layer4.Restrict(ctx, "admits clients by lookup")
	written, err := json.Marshal(h) // first, because loading the TLS modules erases their JSON
	if err != nil {
		return err
	}
	h.service, err = h.Config.Provision(ctx, httpservice.Use{
		Handler: "lookup",
		Request: httpclient.Request{Timeout: defaultTimeout, MaxRedirects: -1, MaxBody: maxAnswer},
	})
	if err != nil {
		return err
	}

	h.caches, h.directive = Of(root.Of(ctx)), h.service.Name()+string(written)
	empty := h.caches.newCache(h.service.Name(), cmp.Or(h.CacheSize, defaultCacheSize), time.Duration(h.Cache), time.Duration(h.StaleIfError))
	shared, _ := h.caches.byDirective.LoadOrStore(h.directive, empty)
	h.cache = shared.(*cache)
	return nil
}

// Cleanup implements caddy.CleanerUpper.
func (h *Handler) Cleanup() (err error) {
	h.service.Retire()
	if h.cache != nil {
		_, err = h.caches.byDirective.Delete(h.directive)
	}
	return err
}

// UnmarshalCaddyfile reads:
//
//	lookup <url> {
//		header <name> <value>
//		timeout <duration>
//		cache <duration>
//		cache_size <n>
//		stale_if_error <duration>
//		tls_...
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return h.ReadCaddyfile(directive.Read(d), directive.Options{
		"cache":          directive.OrOff(directive.Duration(&h.Cache)),
		"cache_size":     directive.Count(&h.CacheSize),
		"stale_if_error": directive.OrOff(directive.Duration(&h.StaleIfError)),
	})
}

var (
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Handler        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddy.CleanerUpper    = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
