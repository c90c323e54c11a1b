package upstream

import (
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// templateOf compiles an address whose every placeholder has the given value.
func templateOf(t *testing.T, address, value string) *addressTemplate {
	t.Helper()
	parts, err := layer4.CompileTemplate(address, "from.client", "l4.lookup.to", "l4.http.host")
	if err != nil {
		t.Fatal(err)
	}
	for i := range parts {
		if parts[i].Name != "" {
			parts[i].Value = func(*layer4.Client) (string, bool) { return value, true }
		}
	}
	template, err := compileAddress(parts)
	if err != nil {
		t.Fatalf("%s: %v", address, err)
	}
	return template
}

func TestAllowHostsIsNeededWhereverAClientChoosesTheHost(t *testing.T) {
	for address, needed := range map[string]bool{
		"{from.client}:443":                  true,
		"{from.client}":                      true,
		"db.{from.client}:443":               true,
		"{from.client}.:443":                 true,
		"{from.client}.com:443":              true,
		"{from.client}.co.uk:443":            true,
		"{from.client}.duckdns.org:443":      true,
		"{from.client}example.com:443":       true,
		"{from.client}.0.0.1:443":            true,
		"{l4.lookup.to}{from.client}:443":    true,
		"{from.client}.example.com:443":      false,
		"tcp4/db-{from.client}.internal:443": false,
		"{l4.lookup.to}":                     false,
		"{l4.lookup.to}:{from.client}":       false,
		"[::1]:{from.client}":                false,
	} {
		if got := templateOf(t, address, "").clientChoosesHost(); got != needed {
			t.Errorf("%s needs allow_hosts: %v", address, got)
		}
	}
}

func TestAValueStaysInItsPartOfTheAddress(t *testing.T) {
	for _, test := range [][3]string{ // the address, the value, and where that leads, if anywhere
		{"{from.client}.internal:443", "DB", "db.internal:443"},
		{"{from.client}.internal:443", "a.test:80#", ""},
		{"{from.client}.internal:443", "unix//run/a", ""},
		{"{from.client}.internal:443", "a\x00", ""},
		{"{from.client}.internal:443", "", ""},
		{"{from.client}:443", "::1", "[::1]:443"},
		{"[{from.client}]:443", "::ffff:127.0.0.1", "127.0.0.1:443"},
		{"{from.client}:443", "fe80::1%lo", ""},
		{"tcp6/db:{from.client}", "5432", "tcp6/db:5432"},
		{":1{from.client}", "80", "127.0.0.1:180"},
		{"db:{from.client}", "0", ""},
		{"db:{from.client}", "65536", ""},
		{"db:{from.client}", "http", ""},
		{"db:{from.client}", "1-2", ""},
		{"{l4.http.host}.internal:80", "shop:8080", "shop.internal:80"},
		{"{l4.http.host}:80", "shop", "shop:80"},
		{"{l4.http.host}:80", "[::1]", "[::1]:80"},
		{"{l4.http.host}", "shop:8080", "shop:8080"},
		{"{l4.lookup.to}", "[::1]:80", "[::1]:80"},
		{"{l4.lookup.to}", "unix//run/a:1", ""},
	} {
		got := ""
		if to, err := templateOf(t, test[0], test[1]).expand(new(layer4.Client), nil); err == nil {
			got = to.Name
		}
		if got != test[2] {
			t.Errorf("%s with %q leads to %q, want %q", test[0], test[1], got, test[2])
		}
	}
}

func FuzzAValueLeadsOnlyWhereTheConfigAllows(f *testing.F) {
	for _, seed := range []string{"db", "db.internal", "A.Internal.:443", "a.test:80#", "unix//run/a", "[::ffff:10.0.0.1]:1", "fe80::1%lo", ""} {
		f.Add(seed)
	}
	allowed, _ := ParseHostPatterns([]string{"*.internal", "10.0.0.0/8"})
	underDomain := regexp.MustCompile(`^[a-z0-9_.-]+\.internal:443$`)
	inAllowHosts := regexp.MustCompile(`^([a-z0-9_-]+\.internal\.?|10(\.\d+){3}):[1-9]\d{0,4}$`)
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range []string{"{from.client}", "{l4.http.host}"} {
			if to, err := templateOf(t, name+".internal:443", value).expand(new(layer4.Client), nil); err == nil && !underDomain.MatchString(to.Name) {
				t.Errorf("%s.internal:443 leads to %q", name, to.Name)
			}
			for _, address := range []string{name, name + ":443"} {
				if to, err := templateOf(t, address, value).expand(new(layer4.Client), allowed); err == nil && !inAllowHosts.MatchString(to.Name) {
					t.Errorf("%s leads to %q", address, to.Name)
				}
			}
		}
	})
}

func TestHostNamesAreTakenUpToTheLimitsOfDNS(t *testing.T) {
	label := strings.Repeat("a", 63)
	longest := strings.Repeat(label+".", 3) + label[:61]
	for host, valid := range map[string]bool{
		label: true, longest: true, longest + ".": true, label + "a": false, longest + "a": false, strings.Repeat("a.", 1<<20): false,
	} {
		if _, err := templateOf(t, "{from.client}:1", host).expand(new(layer4.Client), nil); (err == nil) != valid {
			t.Errorf("a name of %d bytes gives the error %v", len(host), err)
		}
	}
}

func TestAllowHostsMatchesWholeLabelsAndRanges(t *testing.T) {
	patterns, err := ParseHostPatterns([]string{"*.Example.com", "db.test.", "10.0.0.0/8", "::1"})
	if err != nil {
		t.Fatal(err)
	}
	for host, allowed := range map[string]bool{
		"a.example.com": true, "a.example.com.": true, "db.test": true, "10.1.2.3": true, "::1": true,
		"example.com": false, "a.b.example.com": false, "a.badexample.com": false, "a.example.com.test": false,
		"a.db.test": false, "11.0.0.1": false, "10.0.0.1.test": false,
	} {
		if patterns.Match(host) != allowed {
			t.Errorf("%s is allowed: %v", host, !allowed)
		}
	}
}

func TestAllowHostsTakesPrivateRangesAndSeesThroughMappedAddresses(t *testing.T) {
	patterns, err := ParseHostPatterns([]string{"private_ranges"})
	if err != nil {
		t.Fatal(err)
	}
	for host, allowed := range map[string]bool{
		"192.168.1.1": true, "::ffff:10.0.0.1": true, "192.0.2.1": false, "::ffff:192.0.2.1": false, "private_ranges": false,
	} {
		if patterns.Match(host) != allowed {
			t.Errorf("%s is allowed: %v", host, !allowed)
		}
	}
}
