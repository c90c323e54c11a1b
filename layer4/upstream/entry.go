package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/cespare/xxhash/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const maxWeight = 10_000

// An Upstream is a server that connections may be sent to.
type Upstream struct {
	// Dial holds its one address: host:port, which may have placeholders, or unix//path.
	Dial []string `json:"dial,omitempty"`

	// Weight is its share of the connections, from 1 to 10,000. Default: 1.
	Weight int `json:"weight,omitempty"`

	// MaxConnections is how many open connections its address may have before it is passed over. Default: no limit.
	MaxConnections int `json:"max_connections,omitempty"`

	// LocalAddrs are IP addresses, with or without a port, to connect from. The first of the upstream's family is used.
	LocalAddrs []string `json:"local_address,omitempty"`

	// ResolverPreference, "ipv4_only" or "ipv6_only", is the same as the network tcp4 or tcp6 in the address.
	ResolverPreference string `json:"resolver_preference,omitempty"`

	// TLS, if set, encrypts the connection.
	TLS *TLS `json:"tls,omitempty"`
}

// An entry is an upstream as one pool sees it: its options, and what the process knows of its address.
type entry struct {
	*Upstream
	pool          *Pool
	weight, limit int
	target        target           // if the address is fixed
	template      *addressTemplate // if it is not
	seed          uint64           // for ip_hash
	dialer        Dialer           // its TLS is set if the server name is fixed, and offers no ALPN protocol
	checkKey      string           // what its active check asks, in a form that can be compared

	// The process's own, from when the config is active.
	member  *member
	monitor *monitor
}

func (e *entry) provision(ctx caddy.Context) error {
	if err := cmp.Or(checkOneAddress(e.Dial), notNegative("max_connections", e.MaxConnections)); err != nil {
		return err
	}
	if e.Weight < 0 || e.Weight > maxWeight {
		return fmt.Errorf("weight is %d; write a number from 1 to %d", e.Weight, maxWeight)
	}
	e.weight = cmp.Or(e.Weight, 1)
	e.limit = cmp.Or(e.MaxConnections, e.pool.HealthChecks.Passive.UnhealthyConnectionCount)
	e.dialer.Timeout = time.Duration(cmp.Or(e.pool.DialTimeout, defaultDialTimeout))

	if err := e.provisionAddress(ctx); err != nil {
		return err
	}
	if err := e.provisionLocalAddrs(); err != nil {
		return fmt.Errorf("local_addr: %w", err)
	}
	active := e.pool.HealthChecks.Active
	checked := active != nil && e.template == nil
	if checked {
		e.checkKey = active.checkKey(e) // before the TLS options' Provision, which forgets the trust pool
	}
	if err := e.provisionTLS(ctx); err != nil || !checked {
		return err
	}
	return active.suits(e)
}

func checkOneAddress(addresses []string) error {
	switch len(addresses) {
	case 0:
		return errors.New("has no address; write for example upstream 127.0.0.1:8080")
	case 1:
		return nil
	}
	return fmt.Errorf("has several addresses, to all of which caddy-l4 would send the same bytes; "+
		"to balance the load write proxy %s, or an upstream line for each; to send to all, %s",
		strings.Join(addresses, " "), layer4.AdviceForCaddyL4)
}

func (e *entry) provisionAddress(ctx caddy.Context) error {
	compiled, err := layer4.CompileTemplate(e.Dial[0])
	if err != nil {
		return err
	}
	compiled.Require(ctx)
	if text, fixed := compiled.Fixed(); fixed {
		if e.target, err = parseTarget(text); err != nil {
			return err
		}
		network, err := narrowNetwork(e.target.network, e.ResolverPreference)
		e.target = e.target.on(network)
		e.seed = xxhash.Sum64String(e.target.name)
		if ip, _ := netip.ParseAddr(e.target.host); err == nil && !reaches(network, ip) {
			return fmt.Errorf("%s cannot be reached over %s; remove the network or the resolver_preference", ip, network)
		}
		return err
	}

	if e.template, err = compileAddress(compiled); err != nil {
		return err
	}
	if len(e.pool.AllowHosts) == 0 && e.template.clientChoosesHost() {
		return errors.New("a client could name any host; add for example allow_hosts *.example.com, or allow_hosts * for an open relay")
	}
	e.seed = xxhash.Sum64String(e.Dial[0])
	e.template.network, err = narrowNetwork(e.template.network, e.ResolverPreference)
	return err
}

// reaches is false if ip is of the version that network leaves out.
func reaches(network string, ip netip.Addr) bool {
	return (network != "tcp4" || !ip.Is6()) && (network != "tcp6" || !ip.Is4())
}

func narrowNetwork(network, preference string) (string, error) {
	narrowed, known := map[string]string{"": network, "ipv4_only": "tcp4", "ipv6_only": "tcp6"}[preference]
	switch {
	case !known:
		return network, fmt.Errorf("resolver_preference %s: ioloop tries all of a host's addresses, in the system's order; "+
			"remove it, write ipv4_only or ipv6_only, or %s", preference, layer4.AdviceForCaddyL4)
	case network != "tcp" && network != narrowed:
		return network, fmt.Errorf("resolver_preference %s contradicts the network %s; remove it", preference, network)
	}
	return narrowed, nil
}

func (e *entry) provisionLocalAddrs() error {
	if len(e.LocalAddrs) == 0 {
		return nil
	}
	if e.target.network == "unix" {
		return errors.New("a Unix socket has none; remove it")
	}
	for _, text := range e.LocalAddrs {
		text, err := layer4.ExpandGlobals(text)
		if err != nil {
			return fmt.Errorf("%w; write a fixed address, or %s", err, layer4.AdviceForCaddyL4)
		}
		local, err := netip.ParseAddrPort(text)
		if err != nil {
			ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
			if err != nil {
				return fmt.Errorf("%q is not an IP address; write for example 10.0.0.2", text)
			}
			local = netip.AddrPortFrom(ip, 0)
		}
		e.dialer.LocalAddrs = append(e.dialer.LocalAddrs, local)
	}

	network := e.target.network
	if e.template != nil {
		network = e.template.network
	}
	remote, _ := netip.ParseAddr(e.target.host)
	usable := func(local netip.AddrPort) bool {
		ip := local.Addr().Unmap()
		return reaches(network, ip) && (!remote.IsValid() || ip.Is4() == remote.Is4())
	}
	if !slices.ContainsFunc(e.dialer.LocalAddrs, usable) {
		return errors.New("none is of the same IP version as the upstream; add one that is")
	}
	return nil
}

func (e *entry) provisionTLS(ctx caddy.Context) error {
	if e.TLS == nil {
		return nil
	}
	if err := e.TLS.Provision(ctx); err != nil {
		return err
	}
	e.dialer.TLSTimeout = time.Duration(e.TLS.HandshakeTimeout)
	name, fixed := e.TLS.FixedName(e.target.host)
	if !fixed || e.template != nil {
		return nil
	}
	if name == "" && !e.TLS.InsecureSkipVerify {
		return errors.New("a Unix socket has no name to verify; add tls_server_name")
	}
	e.dialer.TLS = e.TLS.Client(name)
	return nil
}

// dialerFor returns the dialer for a client's connection to host.
func (e *entry) dialerFor(c *layer4.Client, host string) (Dialer, error) {
	d := e.dialer
	if version := e.pool.proxyVersion; version != 0 {
		d.Header = func(*eventloop.Stream) []byte { return clientHeader(version, c) }
	}
	if e.clientShapesTLS(c) {
		name, err := e.TLS.Name(c, host)
		if err != nil {
			return d, err
		}
		d.TLS = e.TLS.Client(name)
		if protocol := agreedProtocol(c); protocol != "" {
			d.TLS.NextProtos = []string{protocol}
		}
	}
	return d, nil
}

// clientShapesTLS reports whether the handshake has a server name or an ALPN protocol of the client's.
func (e *entry) clientShapesTLS(c *layer4.Client) bool {
	return e.TLS != nil && (e.dialer.TLS == nil || agreedProtocol(c) != "")
}

// agreedProtocol returns what the client agreed with us by ALPN, or "".
func agreedProtocol(c *layer4.Client) string {
	if state := c.TLS(); state != nil {
		return state.NegotiatedProtocol
	}
	return ""
}

// A fitness says whether an upstream may be given a new connection. Lower is better.
type fitness uint8

const (
	fit      fitness = iota
	doubtful         // it has remembered failures, and is tried last
	full
	unfit // down or draining
)

func (e *entry) fitness() fitness {
	switch s := e.member; {
	case s.draining.Load(), e.monitor != nil && e.monitor.outage.Load() != nil:
		return unfit
	case e.limit > 0 && s.open.Load() >= int64(e.limit):
		return full
	case s.failedLately(&e.pool.HealthChecks.Passive):
		return doubtful
	}
	return fit
}
