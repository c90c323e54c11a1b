package upstream

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// Any text is either understood or refused, and every byte can be spelled in health_send.
func FuzzOptionsText(f *testing.F) {
	for _, seed := range []string{
		"tcp6/[::1]:{l4.conn.local_port}", "{l4.tls.server_name}.internal:443", "DB.test:1", "unix//run/a", "*.example.com", "10.0.0.0/8", `PING\r\n\x0`, "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "{file.") {
			t.Skip("it would read files")
		}
		if to, err := parseTarget(text); err == nil {
			if again, err := parseTarget(to.Name); err != nil || again != to {
				t.Errorf("%+v is listed under a name that gives %+v and error %v", to, again, err)
			}
		}
		if parts, err := layer4.CompileTemplate(text); err == nil {
			if _, fixed := parts.Fixed(); !fixed {
				if template, err := compileAddress(parts); err == nil && template.hasFixedHost() && template.clientChoosesHost() {
					t.Error("a fixed host needs allow_hosts")
				}
			}
		}
		if patterns, err := ParseHostPatterns([]string{text}); err == nil {
			if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" && !patterns.Match(ip.Unmap().String()) {
				t.Error("an IP address does not allow itself")
			}
		}

		if decoded, err := escapes.Decode(text); !strings.Contains(text, `\`) && (err != nil || decoded != text) {
			t.Errorf("a text with no escape gives %q and error %v", decoded, err)
		}
		var spelled strings.Builder
		for _, b := range []byte(text) {
			fmt.Fprintf(&spelled, `\x%02x`, b)
		}
		if decoded, err := escapes.Decode(spelled.String()); err != nil || decoded != text {
			t.Errorf("%s gives %q and error %v", &spelled, decoded, err)
		}
	})
}
