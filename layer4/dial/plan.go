package dial

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// A Plan is an upstream's compiled options. It does not change, and loops may share it.
type Plan struct {
	options  *Options
	common   *Common
	local    []netip.AddrPort
	via      *Proxy
	protocol *starttls.Protocol // in which the upstream is asked for our own TLS

	host string      // the default server name; empty if each client names the host
	tls  *tls.Config // if the server name is fixed; it offers no ALPN protocol
}

// To returns the plan for an upstream that is known by host, which is the default of tls_server_name.
// Leave this call out if each client names the host.
func (p Plan) To(host string) Plan {
	p.host, _, _ = strings.Cut(host, "%") // a zone is no part of a name
	if p.options.TLS != nil {
		p.tls = p.options.TLS.FixedClient(p.host)
	}
	return p
}

// Suits returns an error if the options cannot be used on a network.
func (p Plan) Suits(network string) error {
	o, unix := p.options, network == "unix"
	switch {
	case netaddr.IsUDP(network) && o.TLS != nil:
		return errors.New("TLS needs a stream, and UDP sessions come here; remove it, or give the udp/ address a server of its own")
	case p.via != nil && (unix || netaddr.IsUDP(network)):
		return errors.New("via reaches only TCP upstreams; remove it, or give the others a proxy of their own")
	case unix && len(p.local) > 0:
		return errors.New("local_addr: a Unix socket has none; remove it")
	case unix && p.common.Transparent:
		return errors.New("a Unix socket cannot be dialled from a client's IP address; remove transparent")
	case unix && p.tls != nil && p.tls.ServerName == "" && !o.TLS.InsecureSkipVerify:
		return errors.New("a Unix socket has no name to verify; add tls_server_name")
	}
	return nil
}

// Proxied reports whether the upstream is reached through another proxy. That one resolves its name, so the caller must not.
func (p Plan) Proxied() bool { return p.via != nil }

// HasFixedName is false if the handshake needs a server name that only a client can give. Own is then of no use.
func (p Plan) HasFixedName() bool { return p.options.TLS == nil || p.tls != nil }

// ShapedBy reports whether the handshake has a server name or an ALPN protocol of the client's.
func (p Plan) ShapedBy(c *layer4.Client) bool {
	return p.options.TLS != nil && (p.tls == nil || agreedProtocol(c) != "")
}

// For returns the dialer for a client's connection to host. An error is about this client, and is no fault of the upstream's.
func (p Plan) For(c *layer4.Client, host string) (Dialer, error) {
	d := p.dialer()
	opening, err := p.openingFor(c)
	if err != nil {
		return d, err
	}
	d.opening = opening
	if p.common.header.version != 0 {
		header, err := p.common.header.announce(c)
		if err != nil {
			return d, err
		}
		d.Header = func(*eventloop.Stream) []byte { return header }
		d.clientInHeader = true
	}
	if p.common.Transparent {
		from := c.RemoteAddr().Addr().Unmap()
		if !from.IsValid() {
			return d, errors.New("transparent: a client on a Unix socket has no IP address")
		}
		d.Transparent, d.LocalAddrs = true, []netip.AddrPort{netip.AddrPortFrom(from, 0)}
	}
	if p.ShapedBy(c) {
		name, err := p.options.TLS.nameFor(c, cmp.Or(p.host, host))
		if err != nil {
			return d, err
		}
		d.TLS, d.clientInHello = p.options.TLS.Client(name), true
		if protocol := agreedProtocol(c); protocol != "" {
			d.TLS.NextProtos = []string{protocol}
		}
	}
	return d, nil
}

// Own returns the dialer for a connection that has no client, and takes the same steps as a client's.
func (p Plan) Own() Dialer {
	d := p.dialer()
	d.Probe, d.opening = true, p.ownOpening()
	if p.common.header.version != 0 {
		d.Header = p.common.header.announceOwn
	}
	return d
}

// Bare returns the dialer for a connection of our own to another port of the upstream's host. It only connects.
func (p Plan) Bare() Dialer {
	var d Dialer
	d.Timeout, d.LocalAddrs, d.Via, d.Probe = p.common.Timeout(), p.local, p.via, true
	return d
}

func (p Plan) dialer() Dialer {
	d := p.Bare()
	d.Probe, d.TLS = false, p.tls
	if p.options.TLS != nil {
		d.TLSTimeout = time.Duration(p.options.TLS.HandshakeTimeout)
	}
	return d
}

// Key is the same for plans whose Own connects in the same way.
func (p Plan) Key() string {
	header := &p.common.header
	parts := []any{p.BareKey(), p.common.Timeout(), header.version, fixedTLVs(header.tlvs), p.options.PostgresTLS, p.options.StartTLS}
	if p.options.TLS != nil {
		parts = append(parts, p.options.TLS.key, p.host)
	}
	return keyOf(parts...)
}

// BareKey is the same for plans whose Bare connects in the same way.
func (p Plan) BareKey() string {
	if p.via == nil {
		return keyOf(p.local)
	}
	return keyOf(p.local, p.via.String(), p.via.user, sha256.Sum256([]byte(p.via.password)))
}
