package socks5

import (
	"net/netip"
	"strings"
	"testing"
)

func TestThisMachineAndItsLinkNeedARangeOfTheirOwn(t *testing.T) {
	own := func(ip netip.Addr) (bool, error) { return ip.String() == "192.0.2.5", nil }
	for _, test := range []struct {
		patterns, host, ip string
		want               bool
	}{
		{"", "a.test", "198.51.100.1", true},
		{"", "a.test", "127.9.9.9", false},
		{"", "a.test", "::ffff:127.0.0.1", false},
		{"", "a.test", "::1", false},
		{"", "a.test", "169.254.0.7", false},
		{"", "a.test", "fe80::1%2", false},
		{"", "a.test", "192.0.2.5", false},
		{"", "a.test", "100.100.100.7", false},
		{"private_ranges", "a.test", "fd00:ec2::7", false},
		{"fd00::/8", "a.test", "fd20:ce::7", false},
		{"fd00:ec2::7", "a.test", "fd00:ec2::7", true},
		{"*", "a.test", "127.0.0.1", false},
		{"localhost", "localhost", "127.0.0.1", false},
		{"0.0.0.0/0 ::/0", "a.test", "127.0.0.1", false},
		{"0.0.0.0/0", "a.test", "192.0.2.5", false},
		{"0.0.0.0/1", "a.test", "127.0.0.1", false},
		{"private_ranges", "a.test", "127.0.0.1", false},
		{"private_ranges", "a.test", "10.1.1.1", true},
		{"127.0.0.0/8", "localhost", "127.0.0.1", true},
		{"127.0.0.2", "localhost", "127.0.0.1", false},
		{"0.0.0.0/8 127.0.0.0/8", "0.0.0.0", "0.0.0.0", false},
		{"192.0.2.0/24", "a.test", "192.0.2.5", true},
		{"192.0.2.0/24", "a.test", "198.51.100.1", false},
		{"*.test", "a.test", "198.51.100.1", true},
		{"*.test", "a.example", "198.51.100.1", false},
	} {
		r, err := parseRules(strings.Fields(test.patterns))
		if err != nil {
			t.Fatal(err)
		}
		if err := r.check(test.host, netip.MustParseAddr(test.ip), own); (err == nil) != test.want {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
