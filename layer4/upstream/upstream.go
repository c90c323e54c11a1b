package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

const (
	maxWeight = 10_000
	// backupPriority comes after any that an SRV record can have.
	backupPriority = 1 << 16
)

// An Upstream is a server that connections may be sent to.
type Upstream struct {
	// Dial holds its one address: host:port, which may have placeholders, or unix//path.
	Dial []string `json:"dial,omitempty"`

	Options
}

// Options are those of one upstream, or of each that a [Source] finds.
type Options struct {
	// Weight is its share of the connections, up to 10,000. With 0 it gets no new ones. Default: 1.
	Weight *int `json:"weight,omitempty"`

	// Backup gives it clients only while no other upstream can take them.
	Backup bool `json:"backup,omitempty"`

	// MaxConnections is how many open connections its address may have before it is passed over. Default: no limit.
	MaxConnections int `json:"max_connections,omitempty"`

	// ResolverPreference, "ipv4_only" or "ipv6_only", is the same as the network tcp4 or tcp6 in the address.
	ResolverPreference string `json:"resolver_preference,omitempty"`

	// HealthURI takes the place of the active checks' URI.
	HealthURI string `json:"health_uri,omitempty"`

	// HealthPort takes the place of the active checks' port.
	HealthPort int `json:"health_port,omitempty"`

	dial.Options
}

// compile returns an entry that lacks only its address.
func (o *Options) compile(ctx caddy.Context, p *Pool) (e entry, err error) {
	e = entry{Options: o, pool: p, weight: 1, resolvers: p.resolvers}
	e.limit = cmp.Or(o.MaxConnections, p.config.HealthChecks.Passive.UnhealthyConnectionCount)
	if o.Weight != nil {
		e.weight = *o.Weight
	}
	if o.Backup {
		e.priority = backupPriority
	}
	if e.weight < 0 || e.weight > maxWeight {
		return e, fmt.Errorf("weight is %d; write a number from 1 to %d, or 0 for no new clients", e.weight, maxWeight)
	}
	if e.checks, err = p.config.HealthChecks.Active.checkerFor(ctx, o); err != nil {
		return e, err
	}
	e.plan, err = o.Provision(ctx, &p.config.Common)
	return e, cmp.Or(err, notNegative("max_connections", o.MaxConnections))
}

func (u *Upstream) compile(ctx caddy.Context, p *Pool) (*entry, error) {
	if err := checkOneAddress(u.Dial); err != nil {
		return nil, err
	}
	e, err := u.Options.compile(ctx, p)
	if err != nil {
		return nil, err
	}
	address, err := layer4.CompileTemplate(u.Dial[0])
	if err == nil && len(address) > 0 {
		err = p.checkNetwork(address[0].Text)
	}
	if err != nil {
		return nil, err
	}
	address.Require(ctx)
	if text, fixed := address.Fixed(); fixed {
		err = e.setFixedAddress(text)
	} else {
		err = e.setTemplate(u.Dial[0], address)
	}
	if err != nil {
		return nil, err
	}
	if err = e.validate(); err == nil && !e.localAddrsSuit(e.target.host) { // with a placeholder, saved configs have this and must load
		ctx.Logger().Warn("local_addr is not used, because none is of the same IP version as the upstream; add one that is", zap.String("upstream", u.Dial[0]))
	}
	return &e, err
}

func checkOneAddress(addresses []string) error {
	switch len(addresses) {
	case 0:
		return errors.New("has no address; write for example upstream 127.0.0.1:8080")
	case 1:
		return nil
	}
	return fmt.Errorf("has several addresses, to all of which caddy-l4 would send the same bytes; "+
		"to balance the load write proxy %s, or an upstream line for each; to send to all, write tee { proxy %s } before proxy %s",
		strings.Join(addresses, " "), addresses[1], addresses[0])
}

func (e *entry) setFixedAddress(text string) error {
	to, err := parseTarget(text)
	if err != nil {
		return err
	}
	network, err := narrowNetwork(e.pool.network(to.network), e.ResolverPreference)
	if ip, _ := netip.ParseAddr(to.host); err == nil && !reaches(network, ip) {
		return fmt.Errorf("%s cannot be reached over %s; remove the network or the resolver_preference", ip, network)
	}
	e.setTarget(to.on(network), to.host)
	return err
}

func (e *entry) setTemplate(text string, address layer4.Template) (err error) {
	if e.template, err = compileAddress(address); err != nil {
		return err
	}
	if len(e.pool.config.AllowHosts) == 0 && e.template.clientChoosesHost() {
		return errors.New("a client could name any host; add for example allow_hosts *.example.com, or allow_hosts * for an open relay")
	}
	e.template.network, err = narrowNetwork(e.pool.network(e.template.network), e.ResolverPreference)
	to := target{network: e.template.network, name: text}
	if e.template.hasFixedHost() {
		to = e.template.fixedTarget()
	}
	e.setTarget(to, to.host)
	if e.hasOpenHost() || e.checks != nil && e.checks.port == 0 {
		e.checks = nil
	}
	return err
}

// localAddrsSuit reports whether a dial to host can use one of the local addresses, if there are any. A name suits both IP versions.
func (e *entry) localAddrsSuit(host string) bool {
	remote, _ := netip.ParseAddr(host)
	return len(e.LocalAddrs) == 0 || slices.ContainsFunc(e.plan.Bare().LocalAddrs, func(local netip.AddrPort) bool {
		ip := local.Addr().Unmap()
		return reaches(e.target.network, ip) && (!remote.IsValid() || ip.Is4() == remote.Is4())
	})
}

// validate returns an error if the options do not suit the address.
func (e *entry) validate() error {
	if err := e.plan.Suits(e.target.network); err != nil {
		return err
	}
	switch {
	case !e.localAddrsSuit(""), e.template == nil && !e.localAddrsSuit(e.target.host):
		return errors.New("local_addr: none is of the same IP version as the upstream; add one that is")
	case e.checks != nil:
		return e.checks.suits(e.subject())
	case e.HealthURI != "":
		return errors.New("an address with a placeholder has no health; remove its health_uri")
	}
	return nil
}
