package dial

import (
	"strings"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// CaddyfileOptions returns the Caddyfile's form of c:
//
//	transparent
//	dial_timeout <duration>
//	proxy_protocol v1|v2|off [first]
//	proxy_protocol_tlv <type> <value> | none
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
//	via <url>
//	starttls smtp|imap|pop3|ldap|off
//	postgres_tls
func (o *Options) CaddyfileOptions() directive.Options {
	return TLSOptions(&o.TLS, directive.Options{
		"local_addr":   directive.List(&o.LocalAddrs),
		"via":          ViaOption(&o.Via),
		"starttls":     directive.Choice(&o.StartTLS, append(starttls.Names(), "off")...),
		"postgres_tls": directive.Flag(&o.PostgresTLS),
	})
}

// ViaOption reads the URL of a proxy, as [LoadProxy] takes it.
func ViaOption(into *string) directive.Option {
	return directive.Once(func(l directive.Line) (err error) {
		*into, err = l.Arg("socks5://127.0.0.1:1080")
		if err != nil {
			return err
		}
		if strings.Contains(*into, "{") { // which is read when the config loads
			return nil
		}
		if _, err := parseProxy(*into); err != nil {
			return l.Errorf("%w", err)
		}
		return nil
	})
}

func (c *Common) readProxyProtocol(l directive.Line) error {
	if len(l.Args) == 2 && strings.EqualFold(l.Args[1], "first") {
		l.Args, c.ProxyProtocolFirst = l.Args[:1], true
	}
	return directive.Value(&c.ProxyProtocol, "v1 or v2", "v2", readProxyVersion)(l)
}

func (c *Common) readTLV(l directive.Line) error {
	if len(l.Args) == 1 && strings.EqualFold(l.Args[0], "none") {
		c.ProxyProtocolNoTLVs = true
		return l.NoBlock()
	}
	if len(l.Args) != 2 {
		return l.Errorf("takes a type and a value; write for example proxy_protocol_tlv unique_id {l4.conn.id}")
	}
	kind, err := parseTLVType(l.Args[0])
	if err != nil {
		return l.Errorf("%w", err)
	}
	value, _ := escapes.Decode(l.Args[1]) // whose mistakes are reported when the config loads
	if !strings.Contains(value, "{") && isLongUniqueID(proxyproto.TLV{Type: kind, Value: []byte(value)}) {
		return l.Errorf("%w", errLongUniqueID)
	}
	c.ProxyProtocolTLVs = append(c.ProxyProtocolTLVs, TLV{Type: l.Args[0], Value: l.Args[1]})
	return l.NoBlock()
}

func readProxyVersion(text string) (string, bool) {
	err := new(header).parseVersion(text)
	return text, text != "" && err == nil
}
