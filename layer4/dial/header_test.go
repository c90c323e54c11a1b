package dial

import (
	"fmt"
	"net/netip"
	"regexp"
	"testing"
)

func TestAHeaderHasOneFamilyAndKeepsTheClientsAddress(t *testing.T) {
	format := func(version byte, ends [2]netip.AddrPort) []byte {
		formatted, err := formatHeader(version, ends[0], ends[1], false, nil)
		if err != nil {
			t.Fatal(err)
		}
		return formatted
	}
	v4, v6 := netip.MustParseAddrPort("192.0.2.1:1"), netip.MustParseAddrPort("[2001:db8::1]:2")
	mapped, none := netip.MustParseAddrPort("[::ffff:192.0.2.1]:1"), netip.AddrPort{}
	for want, ends := range map[string][2]netip.AddrPort{
		"TCP4 192.0.2.1 192.0.2.1 1 1": {mapped, mapped},
		"TCP4 192.0.2.1 0.0.0.0 1 2":   {v4, v6},
		"TCP4 192.0.2.1 0.0.0.0 1 0":   {v4, none},
		"TCP6 2001:db8::1 :: 2 1":      {v6, v4},
		"TCP6 2001:db8::1 :: 2 0":      {v6, none},
		"UNKNOWN":                      {none, v4},
	} {
		if got := string(format(1, ends)); got != "PROXY "+want+"\r\n" {
			t.Errorf("%v gives %q, want %s", ends, got, want)
		}
		// From the 13th byte on: the command, the family, the length and the client's address.
		start := map[string]string{"TCP4": "2111000cc0000201", "TCP6": "2121002420010db8", "UNKN": "20000000$"}[want[:4]]
		if got := fmt.Sprintf("%x", format(2, ends)[12:]); !regexp.MustCompile("^" + start).MatchString(got) {
			t.Errorf("%v gives %s, want %s", ends, got, start)
		}
	}
}
