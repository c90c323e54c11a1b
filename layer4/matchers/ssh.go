package matchers

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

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
