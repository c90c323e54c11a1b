package upstream

import (
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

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
		"health_status":      a.readStatus,
		"health_method":      directive.String(&a.Method),
		"health_protocol":    directive.Once(a.readProtocol),
		"health_steps":       directive.Once(a.readSteps),
		"health_tls":         directive.Once(a.readTLS),
		"close_if_unhealthy": directive.Flag(&a.CloseIfUnhealthy),
	}.Before(func() { h.Active = a })
}

func (a *ActiveChecks) readProtocol(l directive.Line) (err error) {
	if len(l.Args) == 0 {
		return l.Errorf("needs a protocol; write for example health_protocol postgres")
	}
	a.Protocol, err = checkModules().read(l)
	return err
}

func (a *ActiveChecks) readStatus(l directive.Line) error {
	for _, text := range l.List() {
		digits, isClass := strings.CutSuffix(strings.ToLower(text), "xx")
		n, err := strconv.Atoi(digits)
		if isClass && err == nil && 2 <= n && n <= 5 || !isClass && 200 <= n && n <= 599 {
			a.Status = append(a.Status, n)
		} else {
			return l.Errorf("%q is not a status or a class of them; write for example health_status 2xx 401", text)
		}
	}
	return directive.Strings(new([]string))(l)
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

func (a *ActiveChecks) readSteps(l directive.Line) error {
	if len(l.Block()) == 0 {
		return l.Errorf("takes a block, with expect <regexp> or send <text> on each line")
	}
	step := func(field func(*Step) *string) directive.Option {
		return func(l directive.Line) error {
			a.Steps = append(a.Steps, Step{})
			return directive.String(field(&a.Steps[len(a.Steps)-1]))(l)
		}
	}
	return l.OnlyOptions(directive.Options{
		"expect": step(func(s *Step) *string { return &s.Expect }),
		"send":   step(func(s *Step) *string { return &s.Send }),
	})
}

func (a *ActiveChecks) readTLS(l directive.Line) error {
	a.TLS = new(dial.TLS)
	return l.OnlyOptions(dial.TLSOptions(&a.TLS, nil))
}

// finishChecks completes a pool's Caddyfile. An upstream's health_port turns checks on, and a plain check of MySQL's port is refused.
func (c *Config) finishChecks(l directive.Line) error {
	type ports struct {
		Port       string `json:"port"`
		HealthPort int    `json:"health_port"`
	}
	var all []ports
	for _, u := range c.Upstreams {
		_, port, _ := net.SplitHostPort(u.Dial[0])
		all = append(all, ports{port, u.HealthPort})
	}
	for _, source := range c.Dynamic {
		var p ports
		_ = json.Unmarshal(source, &p) // a source need not have a port
		all = append(all, p)
	}
	if c.HealthChecks.Active == nil && slices.ContainsFunc(all, func(p ports) bool { return p.HealthPort != 0 }) {
		c.HealthChecks.Active = new(ActiveChecks)
	}
	a := c.HealthChecks.Active
	for _, p := range all {
		own, _ := strconv.Atoi(p.Port)
		if a != nil && a.isPlain() && cmp.Or(p.HealthPort, a.Port, own) == mysqlPort {
			return l.Errorf("%s", plainMySQLCheck)
		}
	}
	return nil
}
