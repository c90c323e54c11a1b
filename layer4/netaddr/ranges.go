package netaddr

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/iprange"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// Ranges is a set of IP addresses that never changes, so any goroutine may search it. A search
// takes logarithmic time. An IPv4-mapped address counts as IPv4, and a zone is ignored. The zero value is empty.
type Ranges struct {
	v4, v6 []span // in order, and not overlapping
}

// A span holds no pointer, so that the garbage collector does not scan a long list.
type span struct{ first, last uint128 }

type uint128 struct{ high, low uint64 }

func numberOf(ip netip.Addr) uint128 {
	bytes := ip.As16()
	return uint128{binary.BigEndian.Uint64(bytes[:8]), binary.BigEndian.Uint64(bytes[8:])}
}

func (a uint128) compare(b uint128) int {
	if a.high != b.high {
		return cmp.Compare(a.high, b.high)
	}
	return cmp.Compare(a.low, b.low)
}

// ParseRanges reads addresses, CIDR ranges and "private_ranges". A text or
// a global placeholder may hold several, with spaces or commas between them.
func ParseRanges(texts []string) (Ranges, error) {
	var prefixes []netip.Prefix
	for _, text := range texts {
		text, err := layer4.ExpandGlobals(text)
		if err != nil {
			return Ranges{}, err
		}
		text = strings.ReplaceAll(text, "private_ranges", strings.Join(caddyhttp.PrivateRangesCIDR(), " "))
		words := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(words) == 0 {
			words = []string{text}
		}
		for _, word := range words {
			prefix, err := ParseRange(word)
			if err != nil {
				return Ranges{}, fmt.Errorf("%w or private_ranges", err)
			}
			prefixes = append(prefixes, prefix)
		}
	}
	return NewRanges(prefixes), nil
}

// ParseRange reads one address or CIDR range, with no placeholders. It clears the bits beyond the prefix.
func ParseRange(text string) (netip.Prefix, error) {
	prefix, err := iprange.Parse(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not an IP address or range; write for example 10.0.0.0/8", text)
	}
	return prefix, nil
}

// NewRanges sorts a copy of the prefixes, which may overlap. For a long list, call it off the loops.
func NewRanges(prefixes []netip.Prefix) (r Ranges) {
	for _, prefix := range prefixes {
		prefix = iprange.Canonical(prefix)
		if !prefix.IsValid() {
			continue
		}
		first, hostBits := numberOf(prefix.Addr()), prefix.Addr().BitLen()-prefix.Bits()
		last := uint128{first.high | math.MaxUint64>>min(64, 128-hostBits), first.low | math.MaxUint64>>max(0, 64-hostBits)}
		spans := r.family(prefix.Addr())
		*spans = append(*spans, span{first, last})
	}
	return Ranges{merge(r.v4), merge(r.v6)}
}

func (r *Ranges) family(ip netip.Addr) *[]span {
	if ip.Is4() {
		return &r.v4
	}
	return &r.v6
}

func merge(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return a.first.compare(b.first) })
	merged := spans[:0]
	for _, s := range spans {
		switch end := len(merged) - 1; {
		case end < 0 || s.first.compare(merged[end].last) > 0:
			merged = append(merged, s)
		case s.last.compare(merged[end].last) > 0:
			merged[end].last = s.last
		}
	}
	return slices.Clone(merged)
}

// Contains reports whether ip is in one of the ranges.
func (r Ranges) Contains(ip netip.Addr) bool {
	spans, number := *r.family(ip.Unmap()), numberOf(ip)
	i, _ := slices.BinarySearchFunc(spans, number, func(s span, number uint128) int { return s.last.compare(number) })
	return ip.IsValid() && i < len(spans) && spans[i].first.compare(number) <= 0
}

// Empty reports whether the set has no address.
func (r Ranges) Empty() bool { return len(r.v4)+len(r.v6) == 0 }

// IsEverything reports whether the set has all of IPv4 and all of IPv6.
func (r Ranges) IsEverything() bool {
	all := NewRanges([]netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")})
	return slices.Equal(r.v4, all.v4) && slices.Equal(r.v6, all.v6)
}
