package matchers

import (
	"encoding/binary"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// SSH matches a client that starts with SSH's version line.
type SSH struct{}

// CaddyModule implements caddy.Module.
func (*SSH) CaddyModule() caddy.ModuleInfo { return moduleInfo[SSH]("ssh") }

// Match implements layer4.Matcher.
func (*SSH) Match(_ *layer4.Client, peeked []byte) layer4.Verdict { return startsWith(peeked, "SSH-") }

// UnmarshalCaddyfile reads `ssh`.
func (*SSH) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).Bare()
}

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

// Postgres matches a PostgreSQL client's first message: a startup message of
// version 3, or a request for TLS, for GSSAPI encryption or to cancel a query.
type Postgres struct{}

// The first message starts with its length and a code, of four bytes each.
const (
	postgresHeader    = 8
	postgresMaxLength = 4 + 10000 // the server's own limit, which leaves out the length
	postgresMajor     = 3
)

// CaddyModule implements caddy.Module.
func (*Postgres) CaddyModule() caddy.ModuleInfo { return moduleInfo[Postgres]("postgres") }

// Match implements layer4.Matcher.
func (*Postgres) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	var header [postgresHeader]byte // what has not come counts as zero, the least that it can be
	copy(header[:], peeked)
	length, code := binary.BigEndian.Uint32(header[:]), binary.BigEndian.Uint32(header[4:])
	switch {
	case length > postgresMaxLength, len(peeked) >= 4 && length < postgresHeader, code > pgwire.GSSEncCode:
		return layer4.No
	case len(peeked) < postgresHeader:
		return layer4.NeedMore
	case code == pgwire.SSLCode, code == pgwire.GSSEncCode:
		return verdictOf(length == postgresHeader)
	}
	return verdictOf(length > postgresHeader && (code == pgwire.CancelCode || code>>16 == postgresMajor))
}

// UnmarshalCaddyfile reads `postgres`.
func (*Postgres) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	for _, option := range line.Block() {
		if option.Name == "user" || option.Name == "client" || option.Name == "tls" {
			return option.Errorf("ioloop does not have this option of caddy-l4's postgres matcher; %s", layer4.AdviceForCaddyL4)
		}
	}
	return line.Bare()
}
