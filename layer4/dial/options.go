package dial

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const defaultTimeout = 5 * time.Second

// Common are the options that all of a pool's upstreams share. Embed it.
type Common struct {
	// Transparent dials from the client's own IP address. It needs CAP_NET_ADMIN.
	Transparent bool `json:"transparent,omitempty"`

	// DialTimeout bounds resolving and connecting, for each upstream that is tried. Default: 5s.
	DialTimeout caddy.Duration `json:"dial_timeout,omitempty"`

	// ProxyProtocol, "v1" or "v2", tells the upstream the client's address in a PROXY header.
	// "off" is the default, but must be written after the handler starttls smtp.
	ProxyProtocol string `json:"proxy_protocol,omitempty"`

	// ProxyProtocolFirst puts the header in front of a UDP session's first datagram alone, and not of each.
	ProxyProtocolFirst bool `json:"proxy_protocol_first,omitempty"`

	// ProxyProtocolTLVs are added to a header of version 2.
	ProxyProtocolTLVs []TLV `json:"proxy_protocol_tlvs,omitempty"`

	// ProxyProtocolNoTLVs leaves every TLV out of a header of version 2, for a server that cannot read them.
	ProxyProtocolNoTLVs bool `json:"proxy_protocol_no_tlvs,omitempty"`

	header header
}

// Provision checks the options.
func (c *Common) Provision(ctx caddy.Context) error {
	if c.DialTimeout < 0 {
		return errors.New("dial_timeout is negative; write a value above 0, or leave it out")
	}
	return c.header.compile(ctx, c)
}

// Timeout returns DialTimeout, or its default.
func (c *Common) Timeout() time.Duration { return cmp.Or(time.Duration(c.DialTimeout), defaultTimeout) }

// HeaderVersion returns the version of the PROXY header, or 0 if none is sent.
func (c *Common) HeaderVersion() int { return int(c.header.version) }

// Options say how one upstream is reached. Embed it.
type Options struct {
	// LocalAddrs are IP addresses, with or without a port, to connect from. Those of the upstream's family take turns.
	LocalAddrs []string `json:"local_address,omitempty"`

	// TLS, if set, encrypts the connection.
	TLS *TLS `json:"tls,omitempty"`

	// PostgresTLS sends PostgreSQL's SSLRequest before the handshake, and turns TLS on.
	PostgresTLS bool `json:"postgres_tls,omitempty"`

	// StartTLS, "smtp", "imap", "pop3" or "ldap", asks for TLS in that protocol before the handshake, and turns TLS on.
	// With "off", a client's own TLS is passed through with no request, though that client made one.
	StartTLS string `json:"starttls,omitempty"`

	// Via is a proxy to dial through, which resolves the name: socks5://[<user>:<password>@]<host>:<port>, or the same with http://.
	Via string `json:"via,omitempty"`
}

// Provision checks the options and reads their files. Provision common first.
func (o *Options) Provision(ctx caddy.Context, common *Common) (Plan, error) {
	if common.Transparent && len(o.LocalAddrs) > 0 {
		return Plan{}, errors.New("local_addr and transparent both say where to connect from; keep one")
	}
	local, err := parseLocalAddrs(o.LocalAddrs)
	if err != nil {
		return Plan{}, fmt.Errorf("local_addr: %w", err)
	}
	p := Plan{options: o, common: common, local: local}
	if o.Via != "" {
		if common.Transparent {
			return Plan{}, errors.New("via hides the address that transparent dials from; keep one")
		}
		p.via, err = LoadProxy(ctx, o.Via)
		if err != nil {
			return Plan{}, err
		}
	}
	p.protocol, err = o.parseStartTLS()
	if err != nil {
		return Plan{}, err
	}
	if p.protocol != nil && o.TLS == nil {
		o.TLS = new(TLS)
	}
	if o.TLS != nil {
		err = o.TLS.Provision(ctx)
	}
	return p, err
}

func parseLocalAddrs(texts []string) (addresses []netip.AddrPort, err error) {
	for _, text := range texts {
		text, err = layer4.ExpandGlobals(text)
		if err != nil {
			return nil, fmt.Errorf("%w; write a fixed address, or %s", err, directive.AdviceForCaddyL4)
		}
		local, err := netip.ParseAddrPort(text)
		if err != nil {
			ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
			if err != nil {
				return nil, fmt.Errorf("%q is not an IP address; write for example 10.0.0.2", text)
			}
			local = netip.AddrPortFrom(ip, 0)
		}
		addresses = append(addresses, local)
	}
	return addresses, nil
}

// keyOf returns options in a form that can be compared.
func keyOf(options ...any) string {
	text, _ := json.Marshal(options) // all of which came from JSON
	return string(text)
}
