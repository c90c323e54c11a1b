// Package proxy is the handler proxy, which relays a connection to one of its upstreams.
package proxy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	// These register the checks, policies and sources that a pool may name.
	_ "github.com/caddy-ioloop/ioloop/layer4/upstream/checks"
	_ "github.com/caddy-ioloop/ioloop/layer4/upstream/policies"
	_ "github.com/caddy-ioloop/ioloop/layer4/upstream/sources"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler relays a connection or a UDP session to one of its upstreams.
type Handler struct {
	// Config has the handler's own upstreams, unless it uses a declared pool.
	upstream.Config

	// Pool names a declared pool.
	Pool string `json:"pool,omitempty"`

	// Port is dialled in place of each upstream's own, in a declared pool. It may have placeholders.
	Port string `json:"port,omitempty"`

	// Responses ends a UDP session once each of its datagrams has had so many replies. Zero expects none. Default: off.
	Responses *int `json:"responses,omitempty"`

	pool     *upstream.Pool
	port     layer4.Template
	sessions *sessionOptions
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.proxy", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads what [upstream.Config.ReadCaddyfile] shows, or:
//
//	proxy pool <name> {
//		port <port>
//	}
//
// Either block may also have:
//
//	responses <n>|off
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	own := directive.Options{
		"responses": directive.Value(&h.Responses, "a whole number or off", "1", func(text string) (*int, bool) {
			if strings.EqualFold(text, "off") {
				return nil, true
			}
			n, err := strconv.Atoi(text)
			return &n, err == nil && n >= 0
		}),
	}
	if len(line.Args) > 0 && strings.EqualFold(line.Args[0], "pool") {
		return h.readPoolUse(line, own)
	}
	return h.ReadCaddyfile(line, own)
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	switch {
	case h.Responses == nil:
	case layer4.NetworksOf(ctx)&layer4.Datagrams == 0:
		return errors.New("responses is for UDP, and no session comes here; remove it, or add a udp/ address")
	case *h.Responses < 0 || *h.Responses > math.MaxUint16:
		return fmt.Errorf("responses is %d; write a number from 0 to 65535", *h.Responses)
	}
	h.sessions = &sessionOptions{responses: h.Responses}
	return h.provisionPool(ctx)
}

// Cleanup implements caddy.CleanerUpper. Open connections go on.
func (h *Handler) Cleanup() error {
	if h.Pool == "" {
		h.pool.Close()
	}
	return nil
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return true }

var (
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddy.CleanerUpper    = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
