package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// compile checks all that does not depend on the routes that use the pool.
func (p *Pool) compile(ctx caddy.Context) error {
	if len(p.config.Upstreams)+len(p.config.Dynamic) == 0 || slices.Contains(p.config.Upstreams, nil) {
		return errors.New("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	if err := p.provisionOptions(ctx); err != nil {
		return err
	}
	for _, u := range p.config.Upstreams {
		b, err := u.compile(ctx, p)
		if err != nil {
			return fmt.Errorf("upstream %s: %w", strings.Join(u.Dial, " "), err)
		}
		p.listed = append(p.listed, &member{blueprint: b})
	}
	sources, err := loadSources(ctx, p.config.Dynamic, p.resolvers)
	if err != nil {
		return err
	}
	for _, source := range sources {
		f := &feed{loadedSource: source}
		f.model, err = source.options.compile(ctx, p)
		if err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
		f.model.resolvers = source.servers
		p.feeds = append(p.feeds, f)
	}
	return cmp.Or(p.suitUpstreams(), p.refuseUnusedOptions())
}

func (p *Pool) provisionOptions(ctx caddy.Context) (err error) {
	balancing, passive := p.config.LoadBalancing, p.config.HealthChecks.Passive
	if err := cmp.Or(
		notNegative("lb_try_duration", balancing.TryDuration),
		notNegative("lb_try_interval", balancing.TryInterval),
		notNegative("slow_start", balancing.SlowStart),
		notNegative("close_backups", balancing.CloseBackups),
		notNegative("fail_duration", passive.failDuration()),
		notNegative("max_fails", passive.MaxFails),
		notNegative("unhealthy_connection_count", passive.UnhealthyConnectionCount),
		p.config.Common.Provision(ctx),
	); err != nil {
		return err
	}
	if passive.FailOn != "" && passive.FailOn != failOnNoReply {
		return fmt.Errorf("fail_on is %q; write %s, or leave it out", passive.FailOn, failOnNoReply)
	}
	p.resolvers, err = names.ParseServers(p.config.Resolvers)
	if err != nil {
		return err
	}
	p.allowed, err = ParseHostPatterns(p.config.AllowHosts)
	if err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	p.policy, p.policyName, err = loadPolicy(ctx, balancing.Selection)
	if err != nil {
		return fmt.Errorf("lb_policy: %w", err)
	}
	p.traits = p.policy.Traits()
	if p.config.Sticky != nil {
		if err := p.config.Sticky.provision(); err != nil {
			return fmt.Errorf("sticky: %w", err)
		}
	}
	if active := p.config.HealthChecks.Active; active != nil {
		return active.provision(ctx)
	}
	return nil
}

// suitRoute refuses the options that do not suit the handler that is being provisioned.
func (p *Pool) suitRoute(ctx caddy.Context) error {
	for _, m := range p.listed {
		m.written.Require(ctx)
	}
	return cmp.Or(p.suitUpstreams(), p.config.CheckRoute(ctx))
}

// suitUpstreams refuses the options that do not suit an upstream, or the kinds of client that are known to reach it.
func (p *Pool) suitUpstreams() error {
	switch datagrams := p.networks&layer4.Datagrams != 0; {
	case datagrams && p.config.HeaderVersion() == 1:
		return errors.New("proxy_protocol: version 1 cannot describe UDP; write v2")
	case datagrams && p.config.ProxyProtocolFirst && p.config.HeaderVersion() == 0:
		return errors.New(`"proxy_protocol_first" needs a header; add "proxy_protocol": "v2"`)
	}
	for i, m := range p.listed {
		if err := cmp.Or(p.suitNetwork(m.written[0].Text), m.validate()); err != nil {
			return fmt.Errorf("upstream %s: %w", p.config.Upstreams[i].Dial[0], err)
		}
	}
	for _, f := range p.feeds {
		sample := f.model.at(f.sample())
		if err := sample.validate(); err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
	}
	return nil
}

// suitNetwork refuses an address that is written with a network that the pool's clients do not have.
func (p *Pool) suitNetwork(address string) error {
	network, rest, written := strings.Cut(address, "/")
	network = strings.ToLower(strings.TrimSpace(network))
	switch datagrams := p.networks&layer4.Datagrams != 0; {
	case !written:
	case datagrams && network == "unix":
		return errors.New("a Unix socket cannot take UDP sessions; give the udp/ address a server of its own")
	case datagrams && strings.HasPrefix(network, "tcp"):
		return fmt.Errorf("a TCP upstream cannot take UDP sessions; write %s, which has each client's own network", rest)
	case p.networks&layer4.Streams != 0 && netaddr.IsUDP(network):
		return fmt.Errorf("a UDP upstream cannot take TCP connections; write %s, which has each client's own network, or listen only on udp/", rest)
	}
	return nil
}

// network returns the one by which the pool's upstreams are named, with the IP version of like.
func (p *Pool) network(like string) string {
	if like != "unix" && p.place.Pool == "" && p.networks == layer4.Datagrams {
		return "udp" + ipVersion(like)
	}
	return like
}

// refuseUnusedOptions returns an error for an option that could have no effect.
func (p *Pool) refuseUnusedOptions() error {
	dynamic := len(p.feeds) > 0
	has := func(test func(*member) bool) bool { return slices.ContainsFunc(p.listed, test) }
	lacks := func(test func(*member) bool) bool { return !dynamic && !has(test) }
	balancing, passive, active := p.config.LoadBalancing, p.config.HealthChecks.Passive, p.config.HealthChecks.Active
	switch {
	case len(p.config.AllowHosts) > 0 && !has((*member).hasOpenHost):
		return errors.New("allow_hosts limits placeholders, and no upstream has one in its host; remove it")
	case len(p.config.Resolvers) > 0 && lacks(func(m *member) bool { return m.hasOpenHost() || m.hostName != "" }):
		return errors.New("resolvers are for host names, and no upstream has one; remove them")
	case balancing.TryInterval > 0 && balancing.TryDuration == 0:
		return errors.New("lb_try_interval is the pause between rounds, and there is only one; add for example lb_try_duration 5s")
	case balancing.SlowStart > 0 && !dynamic && len(p.listed) == 1:
		return errors.New("slow_start sends clients to the other upstreams, and there is only one; remove it")
	case balancing.CloseBackups > 0 && active == nil:
		return errors.New("close_backups needs an active check, to know that an upstream is back; add for example health_interval 2s")
	case balancing.CloseBackups > 0 && lacks(func(m *member) bool { return m.Backup }):
		return errors.New("close_backups is for a pool with a backup, and this has none; remove it")
	case passive.MaxFails > 0 && passive.failDuration() == 0:
		return errors.New("max_fails counts remembered failures, and fail_duration is off; remove one of the two")
	case active != nil && lacks(func(m *member) bool { return m.checks != nil }):
		return errors.New("an address with a placeholder has no health; remove the health_ options or, if its host is fixed, add a health_port")
	case (passive.MaxFails > 0 || passive.FailDuration != nil) && lacks(func(m *member) bool { return m.template == nil }):
		return errors.New("an address with a placeholder has no health; remove fail_duration and max_fails")
	}
	return p.refuseUnusedWeights()
}

func (p *Pool) refuseUnusedWeights() error {
	if p.traits.Weighted {
		return nil
	}
	var all []*blueprint
	for _, m := range p.listed {
		all = append(all, &m.blueprint)
	}
	for _, f := range p.feeds {
		all = append(all, &f.model)
	}
	weights := map[int]int{} // by priority
	for _, b := range all {
		if other := weights[b.priority]; b.weight > 0 && other > 0 && b.weight != other {
			return fmt.Errorf("lb_policy %s does not look at weights; remove them, or write lb_policy weighted_round_robin", p.policyName)
		}
		weights[b.priority] = cmp.Or(b.weight, weights[b.priority])
	}
	return nil
}
