package matchers

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

func TestAddressListIsReadAsAnyEditorSavesIt(t *testing.T) {
	const clean = "# banned\n192.0.2.1\n\n \t10.0.0.0/8 # a comment\n2001:db8::/32\n"
	want := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/32"), netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("2001:db8::/32")}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, content := range []string{
		clean, crlf, utf16, byteOrderMark + crlf, strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r"), "# caf\xe9\n" + clean,
	} {
		if got, err := parseAddressList([]byte(content)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", content, got, err)
		}
	}
	if _, err := parseAddressList([]byte(crlf + "10.0.0\r\n")); err == nil || !strings.HasPrefix(err.Error(), `6: "10.0.0" is not`) {
		t.Errorf("got %v, want the line and its number", err)
	}
}

func FuzzAddressListHoldsEachOfItsLines(f *testing.F) {
	f.Add([]byte(byteOrderMark + "::ffff:10.0.0.0/104 # a\r\nfe80::1%eth0\n10.1.2.3/8"))
	f.Fuzz(func(t *testing.T, content []byte) {
		prefixes, _ := parseAddressList(content)
		ranges := netaddr.NewRanges(prefixes)
		for _, prefix := range prefixes {
			if !ranges.Contains(prefix.Addr()) {
				t.Errorf("%v is missing", prefix)
			}
		}
	})
}

func BenchmarkLoadingAMillionRanges(b *testing.B) {
	var content []byte
	for i := range 1_000_000 {
		if n := rand.Uint32(); i%4 == 0 {
			content = fmt.Appendf(content, "2001:db8:%x:%x::/64\n", n>>16, n&0xffff)
		} else {
			content = fmt.Appendf(content, "%d.%d.%d.%d/31\n", byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
		}
	}
	for b.Loop() {
		if err := new(addressList).load(content); err != nil {
			b.Fatal(err)
		}
	}
}
