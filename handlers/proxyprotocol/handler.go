// Package proxyprotocol is the handler proxy_protocol, which learns a client's
// address from the header that a load balancer sends first.
package proxyprotocol

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/preamble"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler reads a PROXY header of version 1 or 2, and passes the connection on with the header's addresses.
type Handler struct {
	// Allow holds the peers that may send a header: addresses, CIDR ranges or
	// "private_ranges", which is the default. A Unix socket's peers always may.
	// Any other peer is closed.
	Allow []string `json:"allow,omitempty"`

	// Deny holds peers that may not, even if Allow has them.
	Deny []string `json:"deny,omitempty"`

	// Timeout is how long the header may take. Default: 5s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// UDP takes headers of version 2 on UDP too, in front of a session's first datagram or of each. It needs Allow.
	UDP bool `json:"udp,omitempty"`

	// UDPFirst takes a header only from the first datagram of a peer's port, so that no later one can pass for a header. It needs UDP.
	UDPFirst bool `json:"udp_first,omitempty"`

	allowed, denied netaddr.Ranges
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.proxy_protocol", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	proxy_protocol {
//		allow <range>...
//		deny <range>...
//		timeout <duration>
//		udp [first]
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	onlyInCaddyL4 := func(line directive.Line) error {
		return line.Errorf("ioloop does not have this option of caddy-l4; choose the peers with a remote_ip matcher, or %s",
			directive.AdviceForCaddyL4)
	}
	return directive.Read(d).OnlyOptions(directive.Options{
		"allow":           directive.List(&h.Allow),
		"timeout":         directive.Duration(&h.Timeout),
		"deny":            directive.List(&h.Deny),
		"udp":             h.readUDP,
		"fallback_policy": onlyInCaddyL4,
	})
}

func (h *Handler) readUDP(line directive.Line) error {
	h.UDP = true
	h.UDPFirst = len(line.Args) == 1 && strings.EqualFold(line.Args[0], "first")
	if len(line.Args) > 0 && !h.UDPFirst {
		return line.Errorf("does not take %q; write udp, or udp first", strings.Join(line.Args, " "))
	}
	return line.NoBlock()
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if h.Timeout < 0 {
		return errors.New("timeout is negative; write for example 5s")
	}
	switch takesSessions := layer4.NetworksOf(ctx)&layer4.Datagrams != 0; {
	case h.UDPFirst && !h.UDP:
		return errors.New("udp_first needs udp; set both")
	case takesSessions && !h.UDP:
		return errors.New("it cannot take UDP sessions; if your load balancer sends headers on UDP, write udp and allow in its block")
	case h.UDP && !takesSessions:
		return errors.New("udp is set, and no session comes here; remove it, or add a udp/ address")
	case h.UDP && len(h.Allow) == 0:
		return errors.New("udp needs allow, because a datagram's source can be forged; write allow with your load balancer's address")
	}
	h.Timeout = cmp.Or(h.Timeout, caddy.Duration(preamble.DefaultTimeout))
	if len(h.Allow) == 0 {
		h.Allow = []string{"private_ranges"}
	}
	h.allowed, err = netaddr.ParseRanges(h.Allow)
	if err != nil {
		return fmt.Errorf("allow: %w", err)
	}
	h.denied, err = netaddr.ParseRanges(h.Deny)
	if err != nil {
		return fmt.Errorf("deny: %w", err)
	}
	if h.UDP {
		layer4.RestrictOnward(ctx, "takes PROXY headers off datagrams")
	}
	source.Provide(ctx)
	layer4.ExpectForwardedClients(ctx, h.trusts)
	return nil
}

func (h *Handler) trusts(peer netip.Addr) bool {
	return !peer.IsValid() || h.allowed.Contains(peer) && !h.denied.Contains(peer)
}

// Prelude implements layer4.Prelude.
func (*Handler) Prelude() {}

// checkPeer logs and returns why a client's peer may not send a header.
func (h *Handler) checkPeer(c *layer4.Client) error {
	peer := c.RemoteAddr().Addr()
	if h.trusts(peer) {
		return nil
	}
	err := fmt.Errorf("this peer may not send a PROXY header; if it is your load balancer, write allow %s", peer)
	if h.denied.Contains(peer) {
		err = errors.New("this peer may not send a PROXY header, because deny has it")
	}
	layer4.Log().Warn("proxy_protocol refused a peer", c.LogField(), zap.Error(err))
	return err
}

func (h header) applyTo(c *layer4.Client) {
	if h.remote.IsValid() {
		dial.SetReceivedTLVs(c, h.tlvs)
		c.SetAddrs(h.remote, h.local)
	}
}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	if err := h.checkPeer(&c.Client); err != nil {
		c.CloseWith(layer4.CauseRefused, err)
		return
	}
	preamble.Read(c, "PROXY header", time.Duration(h.Timeout), func(in []byte) (int, bool, error) {
		header, err := scanHeader(in)
		if err != nil {
			layer4.Log().Warn("proxy_protocol got no valid header; have the peer send one, or match it with @name proxy_protocol",
				c.LogField(), zap.Error(err))
		}
		header.applyTo(&c.Client)
		return header.size, header.size > 0, err
	})
}

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.SessionHandler = (*Handler)(nil)
	_ layer4.Prelude        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
