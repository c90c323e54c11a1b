package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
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
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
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
	TLS *upstream.TLS `json:"tls,omitempty"`

	handler  *Handler
	target   target           // if the address is fixed
	template *addressTemplate // if it is not
	seed     uint64           // for ip_hash
	dialer   eventloop.Dialer
	usualTLS *tls.Config // if the server name is fixed; it offers no ALPN protocol
	question string      // what its active check asks, in a form that can be compared

	// The process's own, from when the config is active.
	state   *state
	monitor *monitor
}

func (u *Upstream) provision(ctx caddy.Context, h *Handler) error {
	if err := cmp.Or(checkOneAddress(u.Dial), notNegative("max_connections", u.MaxConnections)); err != nil {
		return err
	}
	if u.Weight < 0 || u.Weight > maxWeight {
		return fmt.Errorf("weight is %d; write a number from 1 to %d", u.Weight, maxWeight)
	}
	u.handler, u.Weight = h, cmp.Or(u.Weight, 1)
	u.MaxConnections = cmp.Or(u.MaxConnections, h.HealthChecks.Passive.UnhealthyConnectionCount)
	u.dialer.Timeout = time.Duration(cmp.Or(h.DialTimeout, defaultDialTimeout))

	if err := u.provisionAddress(ctx); err != nil {
		return err
	}
	if err := u.provisionLocalAddrs(); err != nil {
		return fmt.Errorf("local_addr: %w", err)
	}
	active := h.HealthChecks.Active
	checked := active != nil && u.template == nil
	if checked {
		u.question = active.question(u) // before the TLS options' Provision, which forgets the trust pool
	}
	if err := u.provisionTLS(ctx); err != nil || !checked {
		return err
	}
	return active.suits(u)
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

func (u *Upstream) provisionAddress(ctx caddy.Context) error {
	compiled, err := layer4.CompileTemplate(u.Dial[0])
	if err != nil {
		return err
	}
	compiled.Require(ctx)
	if text, fixed := compiled.Fixed(); fixed {
		if u.target, err = parseTarget(text); err != nil {
			return err
		}
		network, err := narrowNetwork(u.target.network, u.ResolverPreference)
		u.target = u.target.on(network)
		u.seed = xxhash.Sum64String(u.target.name)
		if ip, _ := netip.ParseAddr(u.target.host); err == nil && !reaches(network, ip) {
			return fmt.Errorf("%s cannot be reached over %s; remove the network or the resolver_preference", ip, network)
		}
		return err
	}

	if u.template, err = compileAddress(compiled); err != nil {
		return err
	}
	if len(u.handler.AllowHosts) == 0 && u.template.clientChoosesHost() {
		return errors.New("a client could name any host; add for example allow_hosts *.example.com, or allow_hosts * for an open relay")
	}
	u.seed = xxhash.Sum64String(u.Dial[0])
	u.template.network, err = narrowNetwork(u.template.network, u.ResolverPreference)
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

func (u *Upstream) provisionLocalAddrs() error {
	if len(u.LocalAddrs) == 0 {
		return nil
	}
	if u.target.network == "unix" {
		return errors.New("a Unix socket has none; remove it")
	}
	for _, text := range u.LocalAddrs {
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
		u.dialer.LocalAddrs = append(u.dialer.LocalAddrs, local)
	}

	network := u.target.network
	if u.template != nil {
		network = u.template.network
	}
	remote, _ := netip.ParseAddr(u.target.host)
	usable := func(local netip.AddrPort) bool {
		ip := local.Addr().Unmap()
		return reaches(network, ip) && (!remote.IsValid() || ip.Is4() == remote.Is4())
	}
	if !slices.ContainsFunc(u.dialer.LocalAddrs, usable) {
		return errors.New("none is of the same IP version as the upstream; add one that is")
	}
	return nil
}

func (u *Upstream) provisionTLS(ctx caddy.Context) error {
	if u.TLS == nil {
		return nil
	}
	if err := u.TLS.Provision(ctx); err != nil {
		return err
	}
	name, fixed := u.TLS.FixedName(u.target.host)
	if !fixed || u.template != nil {
		return nil
	}
	if name == "" && !u.TLS.InsecureSkipVerify {
		return errors.New("a Unix socket has no name to verify; add tls_server_name")
	}
	u.usualTLS = u.TLS.Client(name)
	return nil
}

// handshake is apart from the dial because a PROXY header goes between the two.
func (u *Upstream) handshake(s *eventloop.Stream, config *tls.Config) *eventloop.Future[*eventloop.Stream] {
	return s.ConnectTLS(context.Background(), config, cmp.Or(time.Duration(u.TLS.HandshakeTimeout), u.dialer.Timeout))
}

// tlsFor returns the config for a connection's handshake with host, or nil if there is to be none.
func (u *Upstream) tlsFor(c *layer4.Conn, host string) (*tls.Config, error) {
	if u.TLS == nil {
		return nil, nil
	}
	var protocols []string
	if protocol := agreedProtocol(c); protocol != "" {
		protocols = []string{protocol}
	} else if u.usualTLS != nil {
		return u.usualTLS, nil
	}
	name, err := u.TLS.Name(c, host)
	if err != nil {
		return nil, err
	}
	return u.TLS.Client(name, protocols...), nil
}

// agreedProtocol returns what the client agreed with us by ALPN, or "".
func agreedProtocol(c *layer4.Conn) string {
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

func (u *Upstream) fitness() fitness {
	switch s := u.state; {
	case s.draining.Load(), u.monitor != nil && u.monitor.outage.Load() != nil:
		return unfit
	case u.MaxConnections > 0 && s.open.Load() >= int64(u.MaxConnections):
		return full
	case s.failedLately(&u.handler.HealthChecks.Passive):
		return doubtful
	}
	return fit
}
