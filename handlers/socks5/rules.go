package socks5

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

var errNotAllowed = errors.New("not allowed")

// rules say where clients may go.
type rules struct {
	allowed upstream.HostPatterns // none for anywhere
	// ranges are those written out, without "private_ranges" and the /0 that people write for "anywhere".
	ranges []netip.Prefix
}

func parseRules(patterns []string) (r rules, err error) {
	r.allowed, err = upstream.ParseHostPatterns(patterns)
	if err != nil {
		return r, err
	}
	for _, text := range patterns {
		text, _ = layer4.ExpandGlobals(text) // which has just worked
		if prefix, err := netaddr.ParseRange(text); err == nil && prefix.Bits() > 0 {
			r.ranges = append(r.ranges, prefix.Masked())
		}
	}
	return r, nil
}

func (r *rules) allows(host string) bool { return len(r.allowed) == 0 || r.allowed.Match(host) }

// check judges an address that host has resolved to.
func (r *rules) check(host string, ip netip.Addr, isOwn func(netip.Addr) (bool, error)) error {
	ip = ip.Unmap().WithZone("")
	if !r.allows(host) && !r.allows(ip.String()) {
		return fmt.Errorf("%w: %s is not in allow_hosts", errNotAllowed, host)
	}
	writtenFor := func(prefix netip.Prefix) bool { return prefix.Contains(ip) && isLocal(prefix.Addr()) == isLocal(ip) }
	if !ip.IsUnspecified() && slices.ContainsFunc(r.ranges, writtenFor) {
		return nil
	}
	if !ip.IsUnspecified() && !isLocal(ip) {
		own, err := isOwn(ip)
		if !own {
			return err
		}
	}
	return fmt.Errorf("%w: %s is on this machine or its link, and allow_hosts has no range for that", errNotAllowed, ip)
}

// cloudServices hold the metadata services that are not link-local: AWS's and Google's for IPv6, and Alibaba's.
var cloudServices = netaddr.NewRanges([]netip.Prefix{
	netip.MustParsePrefix("fd00:ec2::/64"), netip.MustParsePrefix("fd20:ce::/64"), netip.MustParsePrefix("100.100.100.0/24"),
})

func isLocal(ip netip.Addr) bool {
	return ip.IsLoopback() || ip.IsLinkLocalUnicast() || cloudServices.Contains(ip)
}
