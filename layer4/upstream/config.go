package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	defaultDialTimeout  = caddy.Duration(5 * time.Second)
	defaultTryInterval  = caddy.Duration(250 * time.Millisecond)
	defaultFailDuration = caddy.Duration(10 * time.Second)
)

// Config describes a pool. A handler embeds it.
type Config struct {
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
}

// A Pool is the upstreams that one handler chooses from. All loops share it.
type Pool struct {
	Config
	entries      []*entry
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

// NewPool is for a handler's Provision. It leaves the process's state alone, since the config may yet fail.
func NewPool(ctx caddy.Context, config Config) (*Pool, error) {
	p := &Pool{Config: config}
	if len(p.Upstreams) == 0 || slices.Contains(p.Upstreams, nil) {
		return nil, errors.New("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	if err := p.provisionOptions(); err != nil {
		return nil, err
	}
	for _, u := range p.Upstreams {
		e := &entry{Upstream: u, pool: p}
		if err := e.provision(ctx); err != nil {
			return nil, fmt.Errorf("upstream %s: %w", strings.Join(u.Dial, " "), err)
		}
		p.entries = append(p.entries, e)
	}
	if err := p.refuseUnusedOptions(); err != nil {
		return nil, err
	}
	p.fillDefaults()

	app, err := layer4.AppOf(ctx)
	if err == nil {
		app.OnActive(func() { registry.join(p) })
	}
	return p, err
}

func (p *Pool) provisionOptions() (err error) {
	balancing, passive := p.LoadBalancing, p.HealthChecks.Passive
	if err := cmp.Or(
		notNegative("dial_timeout", p.DialTimeout),
		notNegative("lb_try_duration", balancing.TryDuration),
		notNegative("lb_try_interval", balancing.TryInterval),
		notNegative("fail_duration", passive.failDuration()),
		notNegative("max_fails", passive.MaxFails),
		notNegative("unhealthy_connection_count", passive.UnhealthyConnectionCount),
	); err != nil {
		return err
	}
	if p.proxyVersion, err = parseProxyVersion(p.ProxyProtocol); err != nil {
		return fmt.Errorf("proxy_protocol: %w", err)
	}
	if p.allowed, err = parseHostPatterns(p.AllowHosts); err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	if p.choose, err = balancing.Selection.compile(); err != nil {
		return fmt.Errorf("lb_policy: %w", err)
	}
	if active := p.HealthChecks.Active; active != nil {
		return active.provision()
	}
	return nil
}

func (p *Pool) refuseUnusedOptions() error {
	var anyFixed, anyOpenHost, anyWeight bool
	for _, u := range p.entries {
		anyFixed = anyFixed || u.template == nil
		anyOpenHost = anyOpenHost || u.template != nil && !u.template.hasFixedHost()
		anyWeight = anyWeight || u.weight != p.entries[0].weight
	}
	balancing, passive := p.LoadBalancing, p.HealthChecks.Passive
	switch policy := balancing.Selection.Policy; {
	case len(p.AllowHosts) > 0 && !anyOpenHost:
		return errors.New("allow_hosts limits placeholders, and no upstream has one in its host; remove it")
	case anyWeight && (policy == policyFirst || policy == policyRoundRobin):
		return fmt.Errorf("lb_policy %s does not look at weights; remove them, or write lb_policy %s", policy, policyWeightedRoundRobin)
	case balancing.TryInterval > 0 && balancing.TryDuration == 0:
		return errors.New("lb_try_interval is the pause between rounds, and there is only one; add for example lb_try_duration 5s")
	case passive.MaxFails > 0 && passive.failDuration() == 0:
		return errors.New("max_fails counts remembered failures, and fail_duration is off; remove one of the two")
	case !anyFixed && (p.HealthChecks.Active != nil || passive.MaxFails > 0 || passive.FailDuration != nil):
		return errors.New("an address with a placeholder has no health; remove the health_ options, fail_duration and max_fails")
	}
	return nil
}

func (p *Pool) fillDefaults() {
	p.LoadBalancing.TryInterval = cmp.Or(p.LoadBalancing.TryInterval, defaultTryInterval)
	p.HealthChecks.Passive.MaxFails = cmp.Or(p.HealthChecks.Passive.MaxFails, 1)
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

// Close is for a handler's Cleanup, and may be called on a nil Pool. Open connections go on.
func (p *Pool) Close() { registry.leave(p) }
