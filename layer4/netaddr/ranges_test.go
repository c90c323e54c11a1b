package netaddr_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

func TestRangesHoldWhatTheirPrefixesHold(t *testing.T) {
	// Few values of each byte, so that ranges often touch and nest.
	addresses := rapid.Custom(func(t *rapid.T) netip.Addr {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		ip, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 254}), size, size).Draw(t, "bytes"))
		return ip
	})
	rapid.Check(t, func(t *rapid.T) {
		var prefixes []netip.Prefix
		probes := rapid.SliceOf(addresses).Draw(t, "probes")
		for _, ip := range rapid.SliceOf(addresses).Draw(t, "addresses") {
			prefix := netip.PrefixFrom(ip, ip.BitLen()-rapid.IntRange(0, ip.BitLen()).Draw(t, "host bits"))
			prefixes, probes = append(prefixes, prefix), append(probes, ip, ip.Next(), prefix.Masked().Addr(), prefix.Masked().Addr().Prev())
		}
		ranges := netaddr.NewRanges(prefixes)
		for _, ip := range probes {
			want := slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
			if ranges.Contains(ip) != want || ip.Is4() && ranges.Contains(netip.AddrFrom16(ip.As16())) != want {
				t.Fatalf("%v in %v: want %v", ip, prefixes, want)
			}
		}
	})
}

func BenchmarkSearchingAMillionRanges(b *testing.B) {
	random := func() netip.Addr {
		n := rand.Uint32()
		return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
	}
	prefixes := make([]netip.Prefix, 1e6)
	for i := range prefixes {
		prefixes[i] = netip.PrefixFrom(random(), 30)
	}
	ranges := netaddr.NewRanges(prefixes)
	for b.Loop() {
		ranges.Contains(random())
	}
}
