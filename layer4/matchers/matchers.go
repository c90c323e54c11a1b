// Package matchers recognizes clients: by protocol, by address, by the time and by the values of placeholders.
package matchers

import (
	"bytes"
	"regexp"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// A module is what each matcher here must be.
type module interface {
	caddy.Module
	caddyfile.Unmarshaler
	layer4.Matcher
}

func init() {
	for _, matcher := range []module{
		new(Clock), new(DNS), new(HTTP), new(LocalIP), new(Minecraft), new(Not), new(OpenVPN), new(Postgres),
		new(ProxyProtocol), new(QUIC), new(RDP), new(Regexp), new(RemoteIP), new(RemoteIPList), new(SOCKS4),
		new(SOCKS5), new(SSH), new(TLS), new(Vars), new(VarsRegexp), new(Winbox), new(WireGuard), new(XMPP),
	} {
		caddy.RegisterModule(matcher)
	}
}

func moduleInfo[T any](name string) caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  caddy.ModuleID("ioloop.matchers." + name),
		New: func() caddy.Module { return any(new(T)).(caddy.Module) },
	}
}

func verdictOf(matched bool) layer4.Verdict {
	if matched {
		return layer4.Yes
	}
	return layer4.No
}

// startsWith says No at the first byte that differs.
func startsWith(peeked []byte, prefix string) layer4.Verdict {
	n := min(len(peeked), len(prefix))
	switch {
	case !bytes.Equal(peeked[:n], []byte(prefix[:n])):
		return layer4.No
	case n < len(prefix):
		return layer4.NeedMore
	}
	return layer4.Yes
}

var globalPlaceholder = regexp.MustCompile(`\\.|\{[a-z][a-z0-9]*\.[^{}]*\}`)

// expandPattern reads the global placeholders in a regular expression, and leaves its own braces and escapes alone.
func expandPattern(pattern string) (expanded string, err error) {
	expanded = globalPlaceholder.ReplaceAllStringFunc(pattern, func(found string) string {
		if found[0] == '{' && err == nil {
			found, err = layer4.ExpandGlobals(found)
		}
		return found
	})
	return expanded, err
}
