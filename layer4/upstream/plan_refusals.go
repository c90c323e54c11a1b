package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// Use refuses the options that do not suit the handler that is being provisioned.
func (p *Plan) Use(ctx caddy.Context) error {
	p.Networks |= layer4.NetworksOf(ctx)
	p.required.Require(ctx)
	return cmp.Or(p.suitUpstreams(), p.Config.CheckRoute(ctx))
}

// suitUpstreams refuses the options that do not suit an upstream, or the kinds of client that are known to reach it.
func (p *Plan) suitUpstreams() error {
	switch datagrams := p.Networks&layer4.Datagrams != 0; {
	case datagrams && p.Config.HeaderVersion() == 1:
		return errors.New("proxy_protocol: version 1 cannot describe UDP; write v2")
	case datagrams && p.Config.ProxyProtocolFirst && p.Config.HeaderVersion() == 0:
		return errors.New(`"proxy_protocol_first" needs a header; add "proxy_protocol": "v2"`)
	}
	for i, b := range p.Listed {
		if err := cmp.Or(p.suitNetwork(b.written[0].Text), b.validate()); err != nil {
			return fmt.Errorf("upstream %s: %w", p.Config.Upstreams[i].Dial[0], err)
		}
	}
	for _, f := range p.Feeds {
		sample := f.model.at(f.sample())
		if err := sample.validate(); err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
	}
	return nil
}

// suitNetwork refuses an address that is written with a network that the pool's clients do not have.
func (p *Plan) suitNetwork(address string) error {
	network, rest, written := strings.Cut(address, "/")
	network = strings.ToLower(strings.TrimSpace(network))
	switch datagrams := p.Networks&layer4.Datagrams != 0; {
	case !written:
	case datagrams && network == "unix":
		return errors.New("a Unix socket cannot take UDP sessions; give the udp/ address a server of its own")
	case datagrams && strings.HasPrefix(network, "tcp"):
		return fmt.Errorf("a TCP upstream cannot take UDP sessions; write %s, which has each client's own network", rest)
	case p.Networks&layer4.Streams != 0 && netaddr.IsUDP(network):
		return fmt.Errorf("a UDP upstream cannot take TCP connections; write %s, which has each client's own network, or listen only on udp/", rest)
	}
	return nil
}

// network returns the one by which the pool's upstreams are named, with the IP version of like.
func (p *Plan) network(like string) string {
	if like != "unix" && !p.declared && p.Networks == layer4.Datagrams {
		return "udp" + ipVersion(like)
	}
	return like
}

// refuseUnusedOptions returns an error for an option that could have no effect.
func (p *Plan) refuseUnusedOptions() error {
	dynamic := len(p.Feeds) > 0
	has := func(test func(Blueprint) bool) bool { return slices.ContainsFunc(p.Listed, test) }
	lacks := func(test func(Blueprint) bool) bool { return !dynamic && !has(test) }
	balancing, passive, active := p.Config.LoadBalancing, p.Config.HealthChecks.Passive, p.Config.HealthChecks.Active
	switch {
	case len(p.Config.AllowHosts) > 0 && !has(func(b Blueprint) bool { return b.HasOpenHost() }):
		return errors.New("allow_hosts limits placeholders, and no upstream has one in its host; remove it")
	case len(p.Config.Resolvers) > 0 && lacks(func(b Blueprint) bool { return b.HasOpenHost() || b.HostName != "" }):
		return errors.New("resolvers are for host names, and no upstream has one; remove them")
	case balancing.TryInterval > 0 && balancing.TryDuration == 0:
		return errors.New("lb_try_interval is the pause between rounds, and there is only one; add for example lb_try_duration 5s")
	case balancing.SlowStart > 0 && !dynamic && len(p.Listed) == 1:
		return errors.New("slow_start sends clients to the other upstreams, and there is only one; remove it")
	case balancing.CloseBackups > 0 && active == nil:
		return errors.New("close_backups needs an active check, to know that an upstream is back; add for example health_interval 2s")
	case balancing.CloseBackups > 0 && lacks(func(b Blueprint) bool { return b.Backup }):
		return errors.New("close_backups is for a pool with a backup, and this has none; remove it")
	case passive.MaxFails > 0 && passive.failDuration() == 0:
		return errors.New("max_fails counts remembered failures, and fail_duration is off; remove one of the two")
	case active != nil && lacks(func(b Blueprint) bool { return b.checks != nil }):
		return errors.New("an address with a placeholder has no health; remove the health_ options or, if its host is fixed, add a health_port")
	case (passive.MaxFails > 0 || passive.FailDuration != nil) && lacks(func(b Blueprint) bool { return b.template == nil }):
		return errors.New("an address with a placeholder has no health; remove fail_duration and max_fails")
	}
	return p.refuseUnusedWeights()
}

func (p *Plan) refuseUnusedWeights() error {
	if p.Traits.Weighted {
		return nil
	}
	all := slices.Clone(p.Listed)
	for _, f := range p.Feeds {
		all = append(all, f.model)
	}
	weights := map[int]int{} // by priority
	for _, b := range all {
		if other := weights[b.Priority]; b.Weight > 0 && other > 0 && b.Weight != other {
			return fmt.Errorf("lb_policy %s does not look at weights; remove them, or write lb_policy weighted_round_robin", p.PolicyName)
		}
		weights[b.Priority] = cmp.Or(b.Weight, weights[b.Priority])
	}
	return nil
}
