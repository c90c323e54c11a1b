package netaddr

import (
	"strings"
	"testing"
)

func FuzzAddressesAndRangesAreUsableOrRefused(f *testing.F) {
	for _, seed := range []string{
		":9000", "tcp6/[fe80::1%eth0]:1-9", "unix//run/a.sock|0660", "unix/@a", "udp/:53", "::ffff:10.0.0.0/104 private_ranges",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := Parse(text); err == nil {
			hasPath, hasPort := address.Network == "unix" && address.Host != "", address.StartPort > 0
			if hasPath == hasPort || address.EndPort < address.StartPort || address.EndPort > 65535 {
				t.Errorf("accepted %+v", address)
			}
		}
		if strings.Contains(text, "{file.") {
			return // it would read files
		}
		ranges, err := ParseRanges([]string{text})
		if err == nil && ranges.Empty() {
			t.Error("accepted no range at all")
		}
		if prefix, bad := ParseRange(text); err == nil && bad == nil && !ranges.Contains(prefix.Addr()) {
			t.Errorf("%v lacks its first address", prefix)
		}
	})
}
