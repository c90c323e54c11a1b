package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/resolve"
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

// A blueprint is all that a config, or a source, says of one upstream. It does not change.
type blueprint struct {
	weight, limit int
	priority      int // lower is preferred

	*Options
	pool      *Pool
	target    target
	written   layer4.Template  // the address as the config has it
	template  *addressTemplate // if that has placeholders
	hostName  string           // to resolve; empty unless the host is a fixed name
	tlsHost   string           // the default server name
	resolvers resolve.Servers
	checks    *checker // nil without active checks
	plan      dial.Plan
}

// compile returns a blueprint that lacks only its address.
func (o *Options) compile(ctx caddy.Context, p *Pool) (b blueprint, err error) {
	b = blueprint{Options: o, pool: p, weight: 1, resolvers: p.resolvers}
	b.limit = cmp.Or(o.MaxConnections, p.config.HealthChecks.Passive.UnhealthyConnectionCount)
	if o.Weight != nil {
		b.weight = *o.Weight
	}
	if o.Backup {
		b.priority = backupPriority
	}
	if b.weight < 0 || b.weight > maxWeight {
		return b, fmt.Errorf("weight is %d; write a number from 1 to %d, or 0 for no new clients", b.weight, maxWeight)
	}
	b.checks, err = p.config.HealthChecks.Active.checkerFor(ctx, o)
	if err != nil {
		return b, err
	}
	b.plan, err = o.Provision(ctx, &p.config.Common)
	return b, cmp.Or(err, notNegative("max_connections", o.MaxConnections))
}

func (u *Upstream) compile(ctx caddy.Context, p *Pool) (b blueprint, err error) {
	if err := checkOneAddress(u.Dial); err != nil {
		return b, err
	}
	b, err = u.Options.compile(ctx, p)
	if err != nil {
		return b, err
	}
	b.written, err = layer4.CompileTemplate(u.Dial[0])
	if err != nil {
		return b, err
	}
	if text, fixed := b.written.Fixed(); fixed {
		err = b.setFixedAddress(text)
	} else {
		err = b.setTemplate(u.Dial[0], slices.Clone(b.written))
	}
	if err == nil && b.template != nil && b.localAddrsSuit("") && !b.localAddrsSuit(b.target.host) { // saved configs have this, and must load
		ctx.Logger().Warn("local_addr is not used, because none is of the same IP version as the upstream; add one that is", zap.String("upstream", u.Dial[0]))
	}
	return b, err
}

// at returns the blueprint of one of a source's upstreams.
func (b blueprint) at(place placement) blueprint {
	b.weight *= min(place.weight, math.MaxUint16)
	b.priority += place.priority
	b.setTarget(place.target, place.tlsHost, place.hostName)
	return b
}

func (b *blueprint) setTarget(to target, tlsHost, hostName string) {
	b.target, b.tlsHost = to, tlsHost
	if !to.literal.IsValid() && !b.plan.Proxied() {
		b.hostName = hostName
	}
	if !b.hasOpenHost() {
		b.plan = b.plan.To(tlsHost)
	}
}

func (b *blueprint) hasOpenHost() bool { return b.template != nil && !b.template.hasFixedHost() }

func (b *blueprint) subject() subject {
	return subject{b.target, b.plan, b.tlsHost, b.pool.networks&layer4.Datagrams != 0, b.pool.config.HeaderVersion()}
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

func (b *blueprint) setFixedAddress(text string) error {
	to, err := parseTarget(text)
	if err != nil {
		return err
	}
	network, err := narrowNetwork(b.pool.network(to.network), b.ResolverPreference)
	if ip, _ := netip.ParseAddr(to.host); err == nil && !reaches(network, ip) {
		return fmt.Errorf("%s cannot be reached over %s; remove the network or the resolver_preference", ip, network)
	}
	b.setTarget(to.on(network), to.host, to.host)
	return err
}

func (b *blueprint) setTemplate(text string, address layer4.Template) (err error) {
	if err := refuseScheme(text); err != nil {
		return err
	}
	b.template, err = compileAddress(address)
	if err != nil {
		return err
	}
	if len(b.pool.config.AllowHosts) == 0 && b.template.clientChoosesHost() {
		return errors.New("a client could name any host; add for example allow_hosts *.example.com, or allow_hosts * for an open relay")
	}
	b.template.network, err = narrowNetwork(b.pool.network(b.template.network), b.ResolverPreference)
	to := target{network: b.template.network, name: text}
	if b.template.hasFixedHost() {
		to = b.template.fixedTarget()
	}
	b.setTarget(to, to.host, to.host)
	if b.hasOpenHost() || b.checks != nil && b.checks.port == 0 {
		b.checks = nil
	}
	return err
}

// localAddrsSuit reports whether a dial to host can use one of the local addresses, if there are any. A name suits both IP versions.
func (b *blueprint) localAddrsSuit(host string) bool {
	remote, _ := netip.ParseAddr(host)
	return len(b.LocalAddrs) == 0 || slices.ContainsFunc(b.plan.Bare().LocalAddrs, func(local netip.AddrPort) bool {
		ip := local.Addr().Unmap()
		return reaches(b.target.network, ip) && (!remote.IsValid() || ip.Is4() == remote.Is4())
	})
}

// validate returns an error if the options do not suit the address.
func (b *blueprint) validate() error {
	network := b.target.network
	if b.pool.networks&layer4.Datagrams != 0 {
		network = strings.Replace(network, "tcp", "udp", 1)
	}
	if err := b.plan.Suits(network); err != nil {
		return err
	}
	switch {
	case !b.localAddrsSuit(""), b.template == nil && !b.localAddrsSuit(b.target.host):
		return errors.New("local_addr: none is of the same IP version as the upstream; add one that is")
	case b.checks != nil:
		return b.checks.suits(b.subject())
	case b.HealthURI != "":
		return errors.New("an address with a placeholder has no health; remove its health_uri")
	}
	return nil
}
