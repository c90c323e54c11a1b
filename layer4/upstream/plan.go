package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/resolve"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Plan is a [Config] that has been checked, with its modules loaded. Package pool runs it.
// It does not change once its config has loaded.
type Plan struct {
	Config   Config
	Networks layer4.Networks // of the clients that can reach it

	Listed []Blueprint
	Feeds  []*Feed

	Policy     Policy
	PolicyName string
	Traits     Traits
	StickyKey  layer4.Template

	Patience       time.Duration // of a client, for a first check
	TryInterval    time.Duration
	FailsOnNoReply bool
	OnePrimary     bool // its check looks for the one upstream that takes writes

	declared  bool
	required  layer4.Template // the placeholders of a declared pool's options
	allowed   HostPatterns
	resolvers resolve.Servers
}

// A Feed is a source, with the options of the upstreams that it finds.
type Feed struct {
	*loadedSource
	model Blueprint
}

// Key is the same for feeds of the same config.
func (f *Feed) Key() string { return f.key }

// Priority returns the best that one of its upstreams can have.
func (f *Feed) Priority() int { return f.model.Priority }

// Blueprint fails if the source has found something that is no address.
func (f *Feed) Blueprint(found Found) (Blueprint, error) {
	at, err := f.place(found, f.model.pool.network("tcp"))
	return f.model.at(at), err
}

// Compile checks the config of a handler's own upstreams, in that handler's Provision.
func Compile(ctx caddy.Context, config Config) (*Plan, error) {
	p := &Plan{Config: config, Networks: layer4.NetworksOf(ctx)}
	if config.Sticky != nil {
		return nil, errStickyNeedsName
	}
	if config.ProxyProtocolFirst && p.Networks&layer4.Datagrams == 0 {
		return nil, errors.New("proxy_protocol: first is for UDP, and no session comes here; remove it")
	}
	if err := p.compile(ctx); err != nil {
		return nil, err
	}
	return p, p.Use(ctx)
}

// CompileDeclared checks all that does not depend on the handlers that use a declared pool. Each of those calls [Plan.Use].
func CompileDeclared(ctx caddy.Context, config Config) (p *Plan, err error) {
	p = &Plan{Config: config, declared: true}
	p.required, err = layer4.Host{}.RequiredBy(ctx, p.compile)
	return p, err
}

// CheckPoolName refuses a name that could be taken for an address or a flag.
func CheckPoolName(name string) error {
	if name == "" || name[0] == '-' || strings.ContainsAny(name, ":/{},") || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' }) {
		return fmt.Errorf("%q is not a name for a pool; write for example pool app 10.0.0.1:8080", name)
	}
	return nil
}

// Describe returns a line for each upstream and source, as they would be for a client.
func (p *Plan) Describe(c *layer4.Client) (lines []string) {
	for _, b := range p.Listed {
		line := b.Address.Name
		if b.template != nil {
			to, err := b.template.expand(c, p.allowed)
			if err != nil {
				line += ": " + err.Error()
			} else {
				line = to.Name
			}
		}
		if b.Weight != 1 {
			line += fmt.Sprint(", weight ", b.Weight)
		}
		if b.Backup {
			line += ", backup"
		}
		lines = append(lines, line)
	}
	for _, f := range p.Feeds {
		lines = append(lines, f.String())
	}
	return lines
}

func (p *Plan) compile(ctx caddy.Context) error {
	if len(p.Config.Upstreams)+len(p.Config.Dynamic) == 0 || slices.Contains(p.Config.Upstreams, nil) {
		return errors.New("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	if err := p.provisionOptions(ctx); err != nil {
		return err
	}
	for _, u := range p.Config.Upstreams {
		b, err := u.compile(ctx, p)
		if err != nil {
			return fmt.Errorf("upstream %s: %w", strings.Join(u.Dial, " "), err)
		}
		p.Listed = append(p.Listed, b)
	}
	sources, err := loadSources(ctx, p.Config.Dynamic, p.resolvers)
	if err != nil {
		return err
	}
	for _, source := range sources {
		f := &Feed{loadedSource: source}
		f.model, err = source.options.compile(ctx, p)
		if err != nil {
			return fmt.Errorf("%v: %w", f, err)
		}
		f.model.Resolvers = source.servers
		p.Feeds = append(p.Feeds, f)
	}
	return cmp.Or(p.suitUpstreams(), p.refuseUnusedOptions(), p.compilePreconnect())
}

func (p *Plan) provisionOptions(ctx caddy.Context) (err error) {
	balancing, passive := p.Config.LoadBalancing, p.Config.HealthChecks.Passive
	if err := cmp.Or(
		notNegative("lb_try_duration", balancing.TryDuration),
		notNegative("lb_try_interval", balancing.TryInterval),
		notNegative("slow_start", balancing.SlowStart),
		notNegative("close_backups", balancing.CloseBackups),
		notNegative("fail_duration", passive.failDuration()),
		notNegative("max_fails", passive.MaxFails),
		notNegative("unhealthy_connection_count", passive.UnhealthyConnectionCount),
		p.Config.Provision(ctx),
	); err != nil {
		return err
	}
	if passive.FailOn != "" && passive.FailOn != failOnNoReply {
		return fmt.Errorf("fail_on is %q; write %s, or leave it out", passive.FailOn, failOnNoReply)
	}
	p.resolvers, err = names.ParseServers(p.Config.Resolvers)
	if err != nil {
		return err
	}
	p.allowed, err = ParseHostPatterns(p.Config.AllowHosts)
	if err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	p.Policy, p.PolicyName, err = loadPolicy(ctx, balancing.Selection)
	if err != nil {
		return fmt.Errorf("lb_policy: %w", err)
	}
	p.Traits = p.Policy.Traits()
	if p.Config.Sticky != nil {
		p.StickyKey, err = p.Config.Sticky.compile(ctx)
		if err != nil {
			return fmt.Errorf("sticky: %w", err)
		}
	}
	p.Patience, p.TryInterval = time.Duration(defaultCheckTimeout), time.Duration(cmp.Or(balancing.TryInterval, defaultTryInterval))
	p.FailsOnNoReply = passive.FailOn == failOnNoReply
	if active := p.Config.HealthChecks.Active; active != nil {
		err = active.provision(ctx)
		p.Patience, p.OnePrimary = time.Duration(active.Timeout), active.onePrimary
	}
	return err
}
