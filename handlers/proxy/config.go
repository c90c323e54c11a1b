// Package proxy is the handler proxy, which relays a connection to one of its upstreams.
//
// A [Handler] is one config's view of its upstreams. What is known about an address
// belongs to the process: [Upstreams] reports it, and [SetDraining] changes it.
package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	defaultDialTimeout  = caddy.Duration(5 * time.Second)
	defaultTryInterval  = caddy.Duration(250 * time.Millisecond)
	defaultFailDuration = caddy.Duration(10 * time.Second)
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler relays a connection to one of its upstreams.
type Handler struct {
	// Upstreams are the servers to choose from.
	Upstreams []*Upstream `json:"upstreams,omitempty"`

	// DialTimeout bounds resolving and connecting, for each upstream that is tried. Default: 5s.
	DialTimeout caddy.Duration `json:"dial_timeout,omitempty"`

	// ProxyProtocol, "v1" or "v2", tells the upstream the client's address in a PROXY header.
	ProxyProtocol string `json:"proxy_protocol,omitempty"`

	// AllowHosts limits the hosts that placeholders may name: to these names, *.domains and IP ranges, or "*" for any.
	AllowHosts []string `json:"allow_hosts,omitempty"`

	// LoadBalancing says how an upstream is chosen.
	LoadBalancing LoadBalancing `json:"load_balancing,omitzero"`

	// HealthChecks says how an upstream is found to be unfit.
	HealthChecks HealthChecks `json:"health_checks,omitzero"`

	proxyVersion byte // 0 for no header
	allowed      hostPatterns
	choose       policy
}

// LoadBalancing says how an upstream is chosen.
type LoadBalancing struct {
	// Selection chooses among the upstreams that are fit.
	Selection Selection `json:"selection,omitzero"`

	// TryDuration is for how long a client waits while the upstreams are tried again and again. Default: each is tried once.
	TryDuration caddy.Duration `json:"try_duration,omitempty"`

	// TryInterval is the pause between those rounds. Default: 250ms.
	TryInterval caddy.Duration `json:"try_interval,omitempty"`
}

// HealthChecks says how an upstream is found to be unfit.
type HealthChecks struct {
	// Active, if set, has each upstream checked at intervals. One that is down gets no connections.
	Active *ActiveChecks `json:"active,omitempty"`

	// Passive learns from clients' connections.
	Passive PassiveChecks `json:"passive,omitzero"`
}

// PassiveChecks learn from clients' connections.
type PassiveChecks struct {
	// FailDuration is how long a failed dial is remembered. Zero remembers none. Default: 10s.
	FailDuration *caddy.Duration `json:"fail_duration,omitempty"`

	// MaxFails is how many remembered failures make an upstream the last to be tried. Default: 1.
	MaxFails int `json:"max_fails,omitempty"`

	// UnhealthyConnectionCount is the max_connections of upstreams that have none of their own.
	UnhealthyConnectionCount int `json:"unhealthy_connection_count,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.proxy", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner. It leaves the process's state alone, since the config may yet fail.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if len(h.Upstreams) == 0 || slices.Contains(h.Upstreams, nil) {
		return errors.New("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	if err := h.provisionOptions(); err != nil {
		return err
	}
	for _, u := range h.Upstreams {
		if err := u.provision(ctx, h); err != nil {
			return fmt.Errorf("upstream %s: %w", strings.Join(u.Dial, " "), err)
		}
	}
	if h.choose, err = h.LoadBalancing.Selection.compile(); err != nil {
		return fmt.Errorf("lb_policy: %w", err)
	}
	if err := h.refuseUnusedOptions(); err != nil {
		return err
	}
	h.fillDefaults()

	app, err := layer4.AppOf(ctx)
	if err != nil {
		return err
	}
	app.OnActive(func() { registry.join(h) })
	return nil
}

func (h *Handler) provisionOptions() (err error) {
	balancing, passive := h.LoadBalancing, h.HealthChecks.Passive
	if err := cmp.Or(
		notNegative("dial_timeout", h.DialTimeout),
		notNegative("lb_try_duration", balancing.TryDuration),
		notNegative("lb_try_interval", balancing.TryInterval),
		notNegative("fail_duration", passive.failDuration()),
		notNegative("max_fails", passive.MaxFails),
		notNegative("unhealthy_connection_count", passive.UnhealthyConnectionCount),
	); err != nil {
		return err
	}
	if h.proxyVersion, err = parseProxyVersion(h.ProxyProtocol); err != nil {
		return fmt.Errorf("proxy_protocol: %w", err)
	}
	if h.allowed, err = parseHostPatterns(h.AllowHosts); err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	if active := h.HealthChecks.Active; active != nil {
		return active.provision()
	}
	return nil
}

func (h *Handler) refuseUnusedOptions() error {
	var anyFixed, anyOpenHost, anyWeight bool
	for _, u := range h.Upstreams {
		anyFixed = anyFixed || u.template == nil
		anyOpenHost = anyOpenHost || u.template != nil && !u.template.hasFixedHost()
		anyWeight = anyWeight || u.Weight != h.Upstreams[0].Weight
	}
	balancing, passive := h.LoadBalancing, h.HealthChecks.Passive
	switch policy := balancing.Selection.Policy; {
	case len(h.AllowHosts) > 0 && !anyOpenHost:
		return errors.New("allow_hosts limits placeholders, and no upstream has one in its host; remove it")
	case anyWeight && (policy == policyFirst || policy == policyRoundRobin):
		return fmt.Errorf("lb_policy %s does not look at weights; remove them, or write lb_policy %s", policy, policyWeightedRoundRobin)
	case balancing.TryInterval > 0 && balancing.TryDuration == 0:
		return errors.New("lb_try_interval is the pause between rounds, and there is only one; add for example lb_try_duration 5s")
	case passive.MaxFails > 0 && passive.failDuration() == 0:
		return errors.New("max_fails counts remembered failures, and fail_duration is off; remove one of the two")
	case !anyFixed && (h.HealthChecks.Active != nil || passive.MaxFails > 0 || passive.FailDuration != nil):
		return errors.New("an address with a placeholder has no health; remove the health_ options, fail_duration and max_fails")
	}
	return nil
}

func (h *Handler) fillDefaults() {
	h.LoadBalancing.TryInterval = cmp.Or(h.LoadBalancing.TryInterval, defaultTryInterval)
	h.HealthChecks.Passive.MaxFails = cmp.Or(h.HealthChecks.Passive.MaxFails, 1)
}

func (p PassiveChecks) failDuration() time.Duration {
	if p.FailDuration == nil {
		return time.Duration(defaultFailDuration)
	}
	return time.Duration(*p.FailDuration)
}

func notNegative[T ~int | ~int64](option string, value T) error {
	if value < 0 {
		return fmt.Errorf("%s is negative; write a value above 0, or leave it out", option)
	}
	return nil
}

// Cleanup implements caddy.CleanerUpper. Open connections go on.
func (h *Handler) Cleanup() error {
	registry.leave(h)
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
