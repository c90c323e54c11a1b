package matchers

import (
	"fmt"
	"math"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// maxSOCKS5Method is below 255, with which a server says that it accepts none.
const maxSOCKS5Method = 254

// SOCKS5 matches the greeting of a SOCKS5 client (RFC 1928, section 3).
type SOCKS5 struct {
	// AuthMethods must hold every method that the client offers:
	// 0 is none, 1 is GSSAPI, and 2 is a password. Default: any.
	AuthMethods []uint16 `json:"auth_methods,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*SOCKS5) CaddyModule() caddy.ModuleInfo { return moduleInfo[SOCKS5]("socks5") }

// Provision implements caddy.Provisioner.
func (m *SOCKS5) Provision(caddy.Context) error {
	for _, method := range m.AuthMethods {
		if method > maxSOCKS5Method {
			return fmt.Errorf("auth_methods: %d is not a method; write a number from 0 to %d", method, maxSOCKS5Method)
		}
	}
	return nil
}

// Match implements layer4.Matcher.
func (m *SOCKS5) Match(_ *layer4.Client, peeked []byte) layer4.Verdict {
	in := newCursor(peeked)
	in.literal("\x05")
	in.text(in.number(1, 1, math.MaxUint8), func(method byte) bool {
		return method <= maxSOCKS5Method && noneOrHas(m.AuthMethods, uint16(method))
	})
	return in.verdict
}

// UnmarshalCaddyfile reads:
//
//	socks5 {
//		auth_methods <number>...
//	}
func (m *SOCKS5) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{"auth_methods": numbersOption(&m.AuthMethods, maxSOCKS5Method)})
}

var _ caddy.Provisioner = (*SOCKS5)(nil)
