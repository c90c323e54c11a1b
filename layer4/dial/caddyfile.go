package dial

import (
	"strings"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// CaddyfileOptions returns the Caddyfile's form of c:
//
//	transparent
//	dial_timeout <duration>
//	proxy_protocol v1|v2 [first]
//	proxy_protocol_tlv <type> <value>
func (c *Common) CaddyfileOptions() directive.Options {
	return directive.Options{
		"transparent":        directive.Flag(&c.Transparent),
		"dial_timeout":       directive.Duration(&c.DialTimeout),
		"proxy_protocol":     directive.Once(c.readProxyProtocol),
		"proxy_protocol_tlv": c.readTLV,
	}
}

// CaddyfileOptions returns the Caddyfile's form of o, which is that of [TLSOptions] and:
//
//	local_addr <address>...
//	postgres_tls
func (o *Options) CaddyfileOptions() directive.Options {
	return TLSOptions(&o.TLS, directive.Options{
		"local_addr":   directive.List(&o.LocalAddrs),
		"postgres_tls": directive.Flag(&o.PostgresTLS),
	})
}

func (c *Common) readProxyProtocol(l directive.Line) error {
	if len(l.Args) == 2 && strings.EqualFold(l.Args[1], "first") {
		l.Args, c.ProxyProtocolFirst = l.Args[:1], true
	}
	return directive.Value(&c.ProxyProtocol, "v1 or v2", "v2", readProxyVersion)(l)
}

func (c *Common) readTLV(l directive.Line) error {
	if len(l.Args) != 2 {
		return l.Errorf("takes a type and a value; write for example proxy_protocol_tlv unique_id {l4.conn.id}")
	}
	if _, err := parseTLVType(l.Args[0]); err != nil {
		return l.Errorf("%w", err)
	}
	c.ProxyProtocolTLVs = append(c.ProxyProtocolTLVs, TLV{Type: l.Args[0], Value: l.Args[1]})
	return l.NoBlock()
}

func readProxyVersion(text string) (string, bool) {
	_, err := parseProxyVersion(text)
	return text, text != "" && err == nil
}
