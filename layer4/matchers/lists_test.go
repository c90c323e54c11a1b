package matchers

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

func filePlaceholder(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "list.txt")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return "{file." + path + "}"
}

func TestEachLineOfAFileIsAValueInEveryList(t *testing.T) {
	for _, test := range []struct{ matcher, other, wanted, input string }{
		{"vars {l4.conn.local_port} %s", "80", "443", ""},
		{"vars {l4.tls.server_name} %s", "a.test", "DB7.example.com", helloH2},
		{"tls sni %s", "a.test", "db7.example.com", helloH2},
		{"tls alpn %s", "imap", "h2", helloH2},
		{"tls version %s", "1.0", "1.3", helloH2},
		{"postgres user %s", "bob", "ann", annsShop},
		{"postgres user ann %s", "stock", "shop", annsShop},
		{"postgres client %s", "psql", "My App", annsShop},
	} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(test.other + "\r\n" + test.wanted + "\r\n")
		for content, want := range map[string]layer4.Verdict{
			utf16:                                  layer4.Yes,
			test.other + "\n" + test.wanted + "\n": layer4.Yes,
			byteOrderMark + test.wanted + " \r\n\r\n" + test.other:         layer4.Yes,
			test.other + "\r\n" + test.wanted + "\r\n" + test.other + "\n": layer4.Yes,
			test.other + "\n\n" + test.other + "\n":                        layer4.No,
		} {
			if got := layer4test.Match(t, fmt.Sprintf(test.matcher, filePlaceholder(t, content)), test.input); got != want {
				t.Errorf("%s with %q: got %v", test.matcher, content, got)
			}
		}
	}
}

func TestABlankLineInAFileMatchesNoClient(t *testing.T) {
	if got := layer4test.Match(t, "vars {l4.tls.server_name} "+filePlaceholder(t, "a.test\n\nb.test\n"), firstbytes.Hello("")); got != layer4.No {
		t.Errorf("a client with no name: got %v", got)
	}
	for _, matcher := range []string{"postgres user ann ", "vars {l4.tls.server_name} "} {
		if _, err := layer4test.LoadMatcher(t, matcher+filePlaceholder(t, "\n \n\n")); err == nil || !strings.Contains(err.Error(), "is empty") {
			t.Errorf("%swith no value in the file: got %v", matcher, err)
		}
	}
}

func TestTextBesideAFileOfSeveralLinesIsRefused(t *testing.T) {
	for _, matcher := range []string{"postgres user ann tenant_%s", "tls sni %s.example.com", "vars {l4.tls.server_name} %s.example.com"} {
		if _, err := layer4test.LoadMatcher(t, fmt.Sprintf(matcher, filePlaceholder(t, "a\nb\n"))); err == nil || !strings.Contains(err.Error(), "several lines") {
			t.Errorf("%s: got %v", matcher, err)
		}
	}
	if got := layer4test.Match(t, "tls sni "+filePlaceholder(t, "db7\n")+".example.com", helloH2); got != layer4.Yes {
		t.Errorf("with one line: got %v", got)
	}
}

func TestPublishedBlockListsLoad(t *testing.T) {
	prefixes, err := parseAddressList([]byte("; DROP List\n; Expires: soon\n198.51.100.0/24 ; SBL1\n" +
		"192.0.2.1-192.0.2.9\n192.0.2.20 - 192.0.2.21 7\n203.0.113.5\t10\n203.0.113.7,3\n2001:db8::1-2001:db8::1:0\n2001:db8:1::5 2\n"))
	if err != nil {
		t.Fatal(err)
	}
	ranges := netaddr.NewRanges(prefixes)
	for listed, addresses := range map[bool]string{
		true:  "198.51.100.255 192.0.2.1 192.0.2.8 192.0.2.9 192.0.2.21 203.0.113.5 203.0.113.7 2001:db8::ffff 2001:db8:1::5",
		false: "192.0.2.0 192.0.2.10 192.0.2.22 203.0.113.6 2001:db8:: 2001:db8::1:1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if ranges.Contains(netip.MustParseAddr(address)) != listed {
				t.Errorf("%s is listed: %v", address, !listed)
			}
		}
	}
	for _, line := range []string{"192.0.2.9-192.0.2.1", "192.0.2.1-9", "192.0.2.1-::1", "192.0.2.1 192.0.2.2", "192.0.2.1;192.0.2.2", "192.0.2.0 255.255.255.0", "7"} {
		if got, err := parseAddressList([]byte(line)); err == nil {
			t.Errorf("%s is read as %v", line, got)
		}
	}
}
