package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	defaultTryInterval  = caddy.Duration(250 * time.Millisecond)
	defaultFailDuration = caddy.Duration(10 * time.Second)
)

// Config describes a pool. A handler embeds it.
type Config struct {
	// Upstreams are the servers to choose from.
	Upstreams []*Upstream `json:"upstreams,omitempty"`

	// Dynamic finds more of them in DNS.
	Dynamic DynamicList `json:"dynamic_upstreams,omitempty" caddy:"namespace=ioloop.sources inline_key=source"`

	// Resolvers are the name servers to ask about every name here. Default: the system's.
	Resolvers []string `json:"resolvers,omitempty"`

	dial.Common

	// AllowHosts limits the hosts that placeholders may name: to these names, *.domains and IP ranges, or "*" for any.
	AllowHosts []string `json:"allow_hosts,omitempty"`

	// LoadBalancing says how an upstream is chosen.
	LoadBalancing LoadBalancing `json:"load_balancing,omitzero"`

	// HealthChecks says how an upstream is found to be unfit.
	HealthChecks HealthChecks `json:"health_checks,omitzero"`
}

// LoadBalancing says how an upstream is chosen.
type LoadBalancing struct {
	// Selection chooses among the upstreams that are fit.
	Selection Selection `json:"selection,omitzero"`

	// TryDuration is for how long a client waits while the upstreams are tried again and again. Default: each is tried once.
	TryDuration caddy.Duration `json:"try_duration,omitempty"`

	// TryInterval is the pause between those rounds. Default: 250ms.
	TryInterval caddy.Duration `json:"try_interval,omitempty"`

	// SlowStart is the time over which an upstream that comes up grows to its weight. Default: none.
	SlowStart caddy.Duration `json:"slow_start,omitempty"`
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
	// FailDuration is how long a failed dial is remembered, and how often a failing upstream is probed. Zero remembers none. Default: 10s.
	FailDuration *caddy.Duration `json:"fail_duration,omitempty"`

	// MaxFails is how many remembered failures make an upstream the last to be tried. Default: 1.
	MaxFails int `json:"max_fails,omitempty"`

	// UnhealthyConnectionCount is the max_connections of upstreams that have none of their own.
	UnhealthyConnectionCount int `json:"unhealthy_connection_count,omitempty"`
}

func (p *Pool) provisionOptions(ctx caddy.Context) (err error) {
	balancing, passive := p.config.LoadBalancing, p.config.HealthChecks.Passive
	if err := cmp.Or(
		notNegative("lb_try_duration", balancing.TryDuration),
		notNegative("lb_try_interval", balancing.TryInterval),
		notNegative("slow_start", balancing.SlowStart),
		notNegative("fail_duration", passive.failDuration()),
		notNegative("max_fails", passive.MaxFails),
		notNegative("unhealthy_connection_count", passive.UnhealthyConnectionCount),
	); err != nil {
		return err
	}
	if err := p.config.Common.Provision(ctx); err != nil {
		return err
	}
	if p.resolvers, err = names.ParseServers(p.config.Resolvers); err != nil {
		return err
	}
	if p.allowed, err = ParseHostPatterns(p.config.AllowHosts); err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	if p.policy, err = balancing.Selection.compile(); err != nil {
		return fmt.Errorf("lb_policy: %w", err)
	}
	p.policy.key.Require(ctx)
	p.policy.slowStart = time.Duration(balancing.SlowStart)
	if active := p.config.HealthChecks.Active; active != nil {
		return active.provision(ctx)
	}
	return nil
}

// refuseUnusedOptions returns an error for an option that could have no effect.
func (p *Pool) refuseUnusedOptions() error {
	has := func(test func(*entry) bool) bool { return slices.ContainsFunc(p.listed, test) }
	dynamic := len(p.sources) > 0
	balancing, passive := p.config.LoadBalancing, p.config.HealthChecks.Passive
	switch {
	case len(p.config.AllowHosts) > 0 && !has((*entry).hasOpenHost):
		return errors.New("allow_hosts limits placeholders, and no upstream has one in its host; remove it")
	case len(p.config.Resolvers) > 0 && !dynamic && !has(func(e *entry) bool { return e.hasOpenHost() || e.hostName != "" }):
		return errors.New("resolvers are for host names, and no upstream has one; remove them")
	case balancing.TryInterval > 0 && balancing.TryDuration == 0:
		return errors.New("lb_try_interval is the pause between rounds, and there is only one; add for example lb_try_duration 5s")
	case balancing.SlowStart > 0 && !dynamic && len(p.listed) == 1:
		return errors.New("slow_start sends clients to the other upstreams, and there is only one; remove it")
	case passive.MaxFails > 0 && passive.failDuration() == 0:
		return errors.New("max_fails counts remembered failures, and fail_duration is off; remove one of the two")
	case p.config.HealthChecks.Active != nil && !dynamic && !has(func(e *entry) bool { return e.checks != nil }):
		return errors.New("an address with a placeholder has no health; remove the health_ options or, if its host is fixed, add a health_port")
	case (passive.MaxFails > 0 || passive.FailDuration != nil) && !dynamic && !has(func(e *entry) bool { return e.template == nil }):
		return errors.New("an address with a placeholder has no health; remove fail_duration and max_fails")
	}
	return p.refuseUnusedWeights()
}

func (p *Pool) refuseUnusedWeights() error {
	name := p.policy.name
	if name != policyFirst && name != policyRoundRobin {
		return nil
	}
	all := slices.Clone(p.listed)
	for _, source := range p.sources {
		all = append(all, &source.model)
	}
	weights := map[int]int{} // by priority
	for _, e := range all {
		if other := weights[e.priority]; e.weight > 0 && other > 0 && e.weight != other {
			return fmt.Errorf("lb_policy %s does not look at weights; remove them, or write lb_policy %s", name, policyWeightedRoundRobin)
		}
		weights[e.priority] = cmp.Or(e.weight, weights[e.priority])
	}
	return nil
}

func (b LoadBalancing) tryInterval() time.Duration {
	return time.Duration(cmp.Or(b.TryInterval, defaultTryInterval))
}

// patience is how long a client waits for a first check, or a source's first answer.
func (h HealthChecks) patience() time.Duration {
	if h.Active == nil {
		return time.Duration(defaultCheckTimeout)
	}
	return time.Duration(h.Active.Timeout)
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
