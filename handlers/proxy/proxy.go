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

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"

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

	// Requests has the policy choose again after so many of a UDP client's datagrams. Default: off.
	Requests int `json:"requests,omitempty"`

	pool     *pool.Pool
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
//	requests <n>|off
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	own := directive.Options{
		"requests": directive.OrOff(directive.Count(&h.Requests)),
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
func (h *Handler) Provision(ctx caddy.Context) error {
	if err := h.provisionSessions(ctx); err != nil {
		return err
	}
	if err := h.provisionPool(ctx); err != nil {
		return err
	}
	if h.Requests > 0 && h.pool.Pins() {
		return errors.New("requests cannot go with sticky or hashing, which keep a client on one upstream; write for example lb_policy round_robin")
	}
	return nil
}

func (h *Handler) provisionSessions(ctx caddy.Context) error {
	h.sessions = &sessionOptions{responses: -1, requests: h.Requests, watches: watchesOf(root.Of(ctx))}
	takesSessions := layer4.NetworksOf(ctx)&layer4.Datagrams != 0
	switch {
	case h.Requests != 0 && !takesSessions:
		return errors.New("requests is for UDP, and no session comes here; remove it, or add a udp/ address")
	case h.Requests < 0:
		return fmt.Errorf("requests is %d; write a number above 0", h.Requests)
	case h.Responses == nil:
		return nil
	case !takesSessions:
		return errors.New("responses is for UDP, and no session comes here; remove it, or add a udp/ address")
	case *h.Responses < 0 || *h.Responses > math.MaxUint16:
		return fmt.Errorf("responses is %d; write a number from 0 to 65535", *h.Responses)
	}
	h.sessions.responses = *h.Responses
	return nil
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
