package matchers

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// ProxyProtocol matches a client that starts with a PROXY header of version 1 or 2.
type ProxyProtocol struct{}

// CaddyModule implements caddy.Module.
func (*ProxyProtocol) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[ProxyProtocol]("proxy_protocol")
}

// Match implements layer4.Matcher.
func (*ProxyProtocol) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	if v1 := startsWith(peeked, "PROXY "); v1 != layer4.No {
		return v1
	}
	return startsWith(peeked, "\r\n\r\n\x00\r\nQUIT\n")
}

// UnmarshalCaddyfile reads `proxy_protocol`.
func (*ProxyProtocol) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).Bare()
}
