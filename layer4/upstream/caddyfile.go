package upstream

import (
	"maps"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// ReadCaddyfile reads a handler's directive, or a pool's from its name on. The block may also have the options in own:
//
//	proxy [<address>...] {
//		upstream [<address>] {
//			dial <address>
//			backup
//			weight <n>
//			max_connections <n>
//			local_addr <address>...
//			resolver_preference ipv4_only|ipv6_only
//			health_uri <path>
//			postgres_tls
//			tls
//			tls_...
//		}
//		dynamic a|srv ...
//		resolvers <address>...
//		transparent
//		dial_timeout <duration>
//		proxy_protocol v1|v2 [first]
//		proxy_protocol_tlv <type> <value>
//		allow_hosts <pattern>...
//		preconnect <n> [<max_idle>]
//		lb_policy <name> ...
//		slow_start <duration>|off
//		lb_try_duration <duration>|off
//		lb_try_interval <duration>
//		sticky [<placeholder>] {
//			ttl <duration>
//			max <n>
//		}
//		close_backups [<duration>]
//		fail_on no_reply
//		fail_duration <duration>|off
//		max_fails <n>
//		unhealthy_connection_count <n>
//		health_interval <duration>
//		health_timeout <duration>
//		health_port <n>
//		health_rise <n>
//		health_fall <n>
//		health_send <text>
//		health_expect <regexp>
//		health_uri <path>
//		health_headers {
//			<name> <value>...
//		}
//		health_status <code>
//		health_steps {
//			expect <regexp>
//			send <text>
//		}
//		health_tls {
//			tls_...
//		}
//		close_if_unhealthy
//	}
func (c *Config) ReadCaddyfile(line directive.Line, own directive.Options) error {
	for _, address := range line.List() {
		if err := c.addUpstream(line, &Upstream{Dial: []string{address}}); err != nil {
			return err
		}
	}
	options := c.options()
	maps.Copy(options, own)
	ofUpstream := new(Upstream).options()
	for _, inner := range line.Block() {
		if ofUpstream[inner.Name] != nil && options[inner.Name] == nil {
			return inner.Errorf("is an option of one upstream; put it in a block: upstream <address> { %s ... }", inner.Name)
		}
	}
	if err := line.Options(options); err != nil {
		return err
	}
	if len(c.Upstreams)+len(c.Dynamic) == 0 {
		return line.Errorf("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	return c.finishChecks(line)
}

func (c *Config) options() directive.Options {
	balancing, passive := &c.LoadBalancing, &c.HealthChecks.Passive
	options := directive.Options{
		"upstream":                   c.readUpstream,
		"dynamic":                    c.readDynamic,
		"resolvers":                  directive.List(&c.Resolvers),
		"slow_start":                 directive.OrOff(directive.Duration(&balancing.SlowStart)),
		"allow_hosts":                directive.List(&c.AllowHosts),
		"lb_policy":                  directive.Once(balancing.readPolicy),
		"lb_try_duration":            directive.OrOff(directive.Duration(&balancing.TryDuration)),
		"lb_try_interval":            directive.Duration(&balancing.TryInterval),
		"preconnect":                 directive.Once(c.readPreconnect),
		"sticky":                     directive.Once(c.readSticky),
		"close_backups":              directive.Once(balancing.readCloseBackups),
		"fail_on":                    directive.Choice(&passive.FailOn, failOnNoReply),
		"fail_duration":              directive.Once(passive.readFailDuration),
		"max_fails":                  directive.Count(&passive.MaxFails),
		"unhealthy_connection_count": directive.OrOff(directive.Count(&passive.UnhealthyConnectionCount)),
	}
	maps.Copy(options, c.CaddyfileOptions())
	maps.Copy(options, c.HealthChecks.activeOptions())
	return options
}

// IsOption reports whether a pool's block may have a line of that name.
func IsOption(name string) bool { return new(Config).options()[name] != nil }

func (u *Upstream) options() directive.Options {
	return u.with(directive.Options{"dial": directive.List(&u.Dial)})
}

// with returns the Caddyfile's form of the options, and those in own.
func (o *Options) with(own directive.Options) directive.Options {
	all := o.CaddyfileOptions()
	maps.Copy(all, directive.Options{
		"backup":              directive.Flag(&o.Backup),
		"weight":              directive.Value(&o.Weight, "a whole number", "2", readWeight),
		"max_connections":     directive.OrOff(directive.Count(&o.MaxConnections)),
		"resolver_preference": directive.String(&o.ResolverPreference),
		"health_uri":          directive.String(&o.HealthURI),
		"health_port":         directive.Count(&o.HealthPort),
	})
	maps.Copy(all, own)
	return all
}

func readWeight(text string) (*int, bool) {
	weight, err := strconv.Atoi(text)
	return &weight, err == nil && weight >= 0
}

func (c *Config) readUpstream(l directive.Line) error {
	u := &Upstream{Dial: l.List()}
	if err := l.Options(u.options()); err != nil {
		return err
	}
	return c.addUpstream(l, u)
}

// addUpstream checks here what it can of the address, because here an error can give the line.
func (c *Config) addUpstream(l directive.Line, u *Upstream) error {
	err := checkOneAddress(u.Dial)
	if err == nil && strings.Contains(u.Dial[0], "{") {
		err = refuseScheme(u.Dial[0])
	} else if err == nil {
		_, err = parseTarget(u.Dial[0])
	}
	if err != nil {
		return l.Errorf("%w", err)
	}
	c.Upstreams = append(c.Upstreams, u)
	return nil
}

func (b *LoadBalancing) readCloseBackups(l directive.Line) error {
	if l.Bare() == nil {
		b.CloseBackups = defaultCloseBackups
		return nil
	}
	return directive.OrOff(directive.Duration(&b.CloseBackups))(l)
}

func (p *PassiveChecks) readFailDuration(l directive.Line) error {
	p.FailDuration = new(caddy.Duration)
	return directive.OrOff(directive.Duration(p.FailDuration))(l)
}
