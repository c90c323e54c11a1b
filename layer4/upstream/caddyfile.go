package upstream

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// ReadCaddyfile reads a handler's directive, whose block may also have the options in own:
//
//	proxy [<address>...] {
//		upstream [<address>] {
//			dial <address>
//			weight <n>
//			max_connections <n>
//			local_addr <address>...
//			resolver_preference ipv4_only|ipv6_only
//			tls
//			tls_...
//		}
//		dial_timeout <duration>
//		proxy_protocol v1|v2
//		allow_hosts <pattern>...
//		lb_policy <name> [<n>]
//		lb_try_duration <duration>|off
//		lb_try_interval <duration>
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
//		close_if_unhealthy
//	}
func (c *Config) ReadCaddyfile(line directive.Line, own directive.Options) error {
	for _, address := range line.Args {
		if err := c.addUpstream(line, &Upstream{Dial: []string{address}}); err != nil {
			return err
		}
	}
	balancing, passive := &c.LoadBalancing, &c.HealthChecks.Passive
	options := directive.Options{
		"upstream":                   c.readUpstream,
		"dial_timeout":               directive.Duration(&c.DialTimeout),
		"proxy_protocol":             directive.Value(&c.ProxyProtocol, "v1 or v2", "v2", readProxyVersion),
		"allow_hosts":                directive.Strings(&c.AllowHosts),
		"lb_policy":                  directive.Once(balancing.Selection.read),
		"lb_try_duration":            directive.OrOff(directive.Duration(&balancing.TryDuration)),
		"lb_try_interval":            directive.Duration(&balancing.TryInterval),
		"fail_duration":              directive.Once(passive.readFailDuration),
		"max_fails":                  directive.Count(&passive.MaxFails),
		"unhealthy_connection_count": directive.OrOff(directive.Count(&passive.UnhealthyConnectionCount)),
	}
	maps.Copy(options, c.HealthChecks.activeOptions())
	maps.Copy(options, own)
	for _, inner := range line.Block() {
		if _, misplaced := new(Upstream).options()[inner.Name]; misplaced {
			return inner.Errorf("is an option of one upstream; put it in a block: upstream <address> { %s ... }", inner.Name)
		}
	}
	if err := line.Options(options); err != nil {
		return err
	}
	if len(c.Upstreams) == 0 {
		return line.Errorf("needs an upstream; write for example proxy 127.0.0.1:8080")
	}
	return nil
}

func (u *Upstream) options() directive.Options {
	return TLSOptions(&u.TLS, directive.Options{
		"dial":                directive.Strings(&u.Dial),
		"weight":              directive.Count(&u.Weight),
		"max_connections":     directive.OrOff(directive.Count(&u.MaxConnections)),
		"local_addr":          directive.Strings(&u.LocalAddrs),
		"resolver_preference": directive.String(&u.ResolverPreference),
	})
}

func (c *Config) readUpstream(l directive.Line) error {
	u := &Upstream{Dial: slices.Clone(l.Args)}
	if err := l.Options(u.options()); err != nil {
		return err
	}
	return c.addUpstream(l, u)
}

// addUpstream checks here what it can of the address, because here an error can give the line.
func (c *Config) addUpstream(l directive.Line, u *Upstream) error {
	err := checkOneAddress(u.Dial)
	if err == nil && !strings.Contains(u.Dial[0], "{") {
		_, err = parseTarget(u.Dial[0])
	}
	if err != nil {
		return l.Errorf("%w", err)
	}
	c.Upstreams = append(c.Upstreams, u)
	return nil
}

func readProxyVersion(text string) (string, bool) {
	_, err := parseProxyVersion(text)
	return text, text != "" && err == nil
}

func (s *Selection) read(l directive.Line) (err error) {
	if len(l.Args) == 0 || len(l.Args) > 2 {
		return l.Errorf("takes a policy's name, and weights go in each upstream's block; write for example lb_policy least_conn")
	}
	s.Policy = strings.ToLower(l.Args[0])
	if len(l.Args) == 2 {
		if s.Choose, err = strconv.Atoi(l.Args[1]); err != nil || s.Choose == 0 {
			return l.Errorf("%q is not a whole number above 1; write for example lb_policy random_choose 2", l.Args[1])
		}
	}
	if _, err := s.compile(); err != nil {
		return l.Errorf("%w", err)
	}
	return l.NoBlock()
}

func (p *PassiveChecks) readFailDuration(l directive.Line) error {
	p.FailDuration = new(caddy.Duration)
	return directive.OrOff(directive.Duration(p.FailDuration))(l)
}

// activeOptions returns the options any of which turns active checks on.
func (h *HealthChecks) activeOptions() directive.Options {
	a := new(ActiveChecks)
	return directive.Options{
		"health_interval":    directive.Duration(&a.Interval),
		"health_timeout":     directive.Duration(&a.Timeout),
		"health_port":        directive.Count(&a.Port),
		"health_rise":        directive.Count(&a.Rise),
		"health_fall":        directive.Count(&a.Fall),
		"health_send":        directive.String(&a.Send),
		"health_expect":      directive.String(&a.Expect),
		"health_uri":         directive.String(&a.URI),
		"health_headers":     a.readHeaders,
		"health_status":      directive.Value(&a.Status, "a status or a class of them", "2xx", readStatus),
		"close_if_unhealthy": directive.Flag(&a.CloseIfUnhealthy),
	}.Before(func() { h.Active = a })
}

func readStatus(text string) (int, bool) {
	digits, isClass := strings.CutSuffix(strings.ToLower(text), "xx")
	n, err := strconv.Atoi(digits)
	return n, err == nil && isStatus(n) && isClass == (n < 10)
}

func (a *ActiveChecks) readHeaders(l directive.Line) error {
	if len(l.Args) > 0 {
		return l.Errorf("takes a block, with a name and a value on each line")
	}
	for _, field := range l.Block() {
		if a.Headers == nil {
			a.Headers = map[string][]string{}
		}
		values := a.Headers[field.Name]
		if err := directive.Strings(&values)(field); err != nil {
			return err
		}
		a.Headers[field.Name] = values
	}
	return nil
}
