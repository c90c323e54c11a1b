package upstream

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// clientChoosesHost reports whether the host neither comes from a lookup nor ends in a domain of the operator's.
func (t *addressTemplate) clientChoosesHost() bool {
	fromClient := func(part layer4.Part) bool { return part.Name != "" && !strings.HasPrefix(part.Name, "l4.lookup.") }
	_, domain, _ := strings.Cut(t.host[len(t.host)-1].Text, ".")
	domain = servername.Clean(domain)
	suffix, icann := publicsuffix.PublicSuffix(domain)
	forSale := icann || strings.Contains(suffix, ".") // as under duckdns.org; an unlisted top level is the operator's
	return slices.ContainsFunc(t.host, fromClient) && (!isDomain(domain) || forSale && suffix == domain)
}

// isDomain is false for the end of an IP address.
func isDomain(text string) bool {
	lastLabel := text[strings.LastIndexByte(text, '.')+1:]
	return servername.IsHost(text) && !strings.Contains(text, ":") && strings.Trim(lastLabel, "0123456789") != ""
}

// A hostPattern is an IP range, a name, a name whose first label is *, or * alone.
type hostPattern struct {
	ips  netaddr.Ranges
	name string
}

// HostPatterns are the hosts that clients may name, as in allow_hosts.
type HostPatterns []hostPattern

// ParseHostPatterns reads names, *.domains, IP ranges and *.
func ParseHostPatterns(texts []string) (patterns HostPatterns, err error) {
	for _, text := range texts {
		text, err = layer4.ExpandGlobals(text)
		if err != nil {
			return nil, err
		}
		name := servername.Clean(text)
		if ips, err := netaddr.ParseRanges([]string{text}); err == nil {
			patterns = append(patterns, hostPattern{ips: ips})
		} else if name == "*" || isDomain(strings.TrimPrefix(name, "*.")) {
			patterns = append(patterns, hostPattern{name: name})
		} else {
			return nil, fmt.Errorf("%q is not a pattern; write for example db.example.com, *.example.com, 10.0.0.0/8 or *", text)
		}
	}
	return patterns, nil
}

// Match takes a host in lower case.
func (patterns HostPatterns) Match(host string) bool {
	ip, _ := netip.ParseAddr(host)
	host = strings.TrimSuffix(host, ".")
	_, parent, _ := strings.Cut(host, ".")
	return slices.ContainsFunc(patterns, func(p hostPattern) bool {
		if domain, wild := strings.CutPrefix(p.name, "*."); wild {
			return domain == parent
		}
		return p.name == "*" || p.name == host || p.ips.Contains(ip)
	})
}

// HasRanges reports whether any pattern is an IP range.
func (patterns HostPatterns) HasRanges() bool {
	return slices.ContainsFunc(patterns, func(p hostPattern) bool { return p.name == "" })
}
