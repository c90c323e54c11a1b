// Package iprange gives each range of IP addresses one form, for matchers and bans alike.
package iprange

import (
	"net/netip"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Parse reads an address or a range, as Caddy does.
func Parse(text string) (netip.Prefix, error) {
	prefix, err := caddyhttp.CIDRExpressionToPrefix(text)
	return Canonical(prefix), err
}

// Canonical clears the host bits, and turns an IPv4 range that is written as IPv6 into a plain one.
func Canonical(prefix netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked()
}
