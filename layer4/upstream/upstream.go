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
	// MaxWeight is the most that a config or an operator may give an upstream.
	MaxWeight = 10_000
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

// A Blueprint is all that a config, or a source, says of one upstream. It is part of a [Plan].
type Blueprint struct {
	Weight, Limit int
	Priority      int // lower is preferred
	Backup        bool

	Address   Address // with any placeholders as they are written
	HostName  string  // to resolve; empty unless the host is a fixed name
	Resolvers resolve.Servers
	Dial      dial.Plan

	options  *Options
	pool     *Plan
	written  layer4.Template  // the address as the config has it
	template *addressTemplate // if that has placeholders
	tlsHost  string           // the default server name
	checks   *checker         // nil without active checks
}

// AddressFor fills in the placeholders. An error is about this client, and is no fault of the upstream's.
func (b *Blueprint) AddressFor(c *layer4.Client) (*Address, error) {
	if b.template == nil {
		return &b.Address, nil
	}
	return b.template.expand(c, b.pool.allowed)
}

// HasPlaceholder reports whether the address differs between clients.
func (b *Blueprint) HasPlaceholder() bool { return b.template != nil }

// Checked reports whether the upstream has an active check.
func (b *Blueprint) Checked() bool { return b.checks != nil }

// compile returns a blueprint that lacks only its address.
func (o *Options) compile(ctx caddy.Context, p *Plan) (b Blueprint, err error) {
	b = Blueprint{Weight: 1, Backup: o.Backup, Resolvers: p.resolvers, options: o, pool: p}
	b.Limit = cmp.Or(o.MaxConnections, p.Config.HealthChecks.Passive.UnhealthyConnectionCount)
	if o.Weight != nil {
		b.Weight = *o.Weight
	}
	if o.Backup {
		b.Priority = backupPriority
	}
	if b.Weight < 0 || b.Weight > MaxWeight {
		return b, fmt.Errorf("weight is %d; write a number from 1 to %d, or 0 for no new clients", b.Weight, MaxWeight)
	}
	b.checks, err = p.Config.HealthChecks.Active.checkerFor(ctx, o)
	if err != nil {
		return b, err
	}
	b.Dial, err = o.Provision(ctx, &p.Config.Common)
	return b, cmp.Or(err, notNegative("max_connections", o.MaxConnections))
}

func (u *Upstream) compile(ctx caddy.Context, p *Plan) (b Blueprint, err error) {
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
	b.written.Require(ctx)
	if text, fixed := b.written.Fixed(); fixed {
		err = b.setFixedAddress(text)
	} else {
		err = b.setTemplate(u.Dial[0], slices.Clone(b.written))
	}
	if err == nil && b.template != nil && b.localAddrsSuit("") && !b.localAddrsSuit(b.Address.Host) { // saved configs have this, and must load
		ctx.Logger().Warn("local_addr is not used, because none is of the same IP version as the upstream; add one that is", zap.String("upstream", u.Dial[0]))
	}
	return b, err
}

// at returns the blueprint of one of a source's upstreams.
func (b Blueprint) at(place placement) Blueprint {
	b.Weight *= min(place.weight, math.MaxUint16)
	b.Priority += place.priority
	b.setTarget(place.target, place.tlsHost, place.hostName)
	return b
}

func (b *Blueprint) setTarget(to Address, tlsHost, hostName string) {
	b.Address, b.tlsHost = to, tlsHost
	if !to.Literal.IsValid() && !b.Dial.Proxied() {
		b.HostName = hostName
	}
	if !b.HasOpenHost() {
		b.Dial = b.Dial.To(tlsHost)
	}
}

// HasOpenHost reports whether the host differs between clients.
func (b *Blueprint) HasOpenHost() bool { return b.template != nil && !b.template.hasFixedHost() }

func (b *Blueprint) subject() subject {
	return subject{b.Address, b.Dial, b.tlsHost, b.pool.Networks&layer4.Datagrams != 0, b.pool.Config.HeaderVersion()}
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

func (b *Blueprint) setFixedAddress(text string) error {
	to, err := parseTarget(text)
	if err != nil {
		return err
	}
	network, err := narrowNetwork(b.pool.network(to.Network), b.options.ResolverPreference)
	if ip, _ := netip.ParseAddr(to.Host); err == nil && !reaches(network, ip) {
		return fmt.Errorf("%s cannot be reached over %s; remove the network or the resolver_preference", ip, network)
	}
	b.setTarget(to.on(network), to.Host, to.Host)
	return err
}

func (b *Blueprint) setTemplate(text string, address layer4.Template) (err error) {
	if err := refuseScheme(text); err != nil {
		return err
	}
	b.template, err = compileAddress(address)
	if err != nil {
		return err
	}
	if len(b.pool.Config.AllowHosts) == 0 && b.template.clientChoosesHost() {
		return errors.New("a client could name any host; add for example allow_hosts *.example.com, or allow_hosts * for an open relay")
	}
	b.template.network, err = narrowNetwork(b.pool.network(b.template.network), b.options.ResolverPreference)
	to := Address{Network: b.template.network, Name: text}
	if b.template.hasFixedHost() {
		to = b.template.fixedTarget()
	}
	b.setTarget(to, to.Host, to.Host)
	if b.HasOpenHost() || b.checks != nil && b.checks.port == 0 {
		b.checks = nil
	}
	return err
}

// localAddrsSuit reports whether a dial to host can use one of the local addresses, if there are any. A name suits both IP versions.
func (b *Blueprint) localAddrsSuit(host string) bool {
	remote, _ := netip.ParseAddr(host)
	return len(b.options.LocalAddrs) == 0 || slices.ContainsFunc(b.Dial.Bare().LocalAddrs, func(local netip.AddrPort) bool {
		ip := local.Addr().Unmap()
		return reaches(b.Address.Network, ip) && (!remote.IsValid() || ip.Is4() == remote.Is4())
	})
}

// validate returns an error if the options do not suit the address.
func (b *Blueprint) validate() error {
	network := b.Address.Network
	if b.pool.Networks&layer4.Datagrams != 0 {
		network = strings.Replace(network, "tcp", "udp", 1)
	}
	if err := b.Dial.Suits(network); err != nil {
		return err
	}
	switch {
	case !b.localAddrsSuit(""), b.template == nil && !b.localAddrsSuit(b.Address.Host):
		return errors.New("local_addr: none is of the same IP version as the upstream; add one that is")
	case b.checks != nil:
		return b.checks.suits(b.subject())
	case b.options.HealthURI != "":
		return errors.New("an address with a placeholder has no health; remove its health_uri")
	}
	return nil
}
