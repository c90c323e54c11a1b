package layer4

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Ranges is a set of IP addresses. An IPv4-mapped address counts as IPv4, and a zone is ignored.
type Ranges []netip.Prefix

// ParseRanges reads addresses, CIDR ranges and "private_ranges". A global placeholder may hold several.
func ParseRanges(texts []string) (ranges Ranges, err error) {
	for _, text := range texts {
		if text, err = ExpandGlobals(text); err != nil {
			return nil, err
		}
		words := strings.Fields(strings.ReplaceAll(text, "private_ranges", strings.Join(caddyhttp.PrivateRangesCIDR(), " ")))
		if len(words) == 0 {
			words = []string{text}
		}
		for _, word := range words {
			prefix, err := caddyhttp.CIDRExpressionToPrefix(word)
			if err != nil {
				return nil, fmt.Errorf("%q is not an IP address or range; write for example 10.0.0.0/8 or private_ranges", word)
			}
			const mappedBits = 96
			if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
				prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
			}
			ranges = append(ranges, prefix)
		}
	}
	return ranges, nil
}

// Contains reports whether ip is in one of the ranges.
func (r Ranges) Contains(ip netip.Addr) bool {
	ip = ip.Unmap().WithZone("")
	return slices.ContainsFunc(r, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}
