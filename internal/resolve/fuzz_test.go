package resolve

import (
	"net"
	"strings"
	"testing"
)

// A name server's address is either refused, or read as one that can be dialled.
func FuzzServers(f *testing.F) {
	for _, seed := range []string{"10.0.0.2", "tcp/[::1]:53", "::1", "dns.internal:5353", "a b", "udp/", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		servers, err := ParseServers([]string{text})
		if err != nil {
			return
		}
		_, address, _ := strings.Cut(string(servers), "/")
		if _, _, err := net.SplitHostPort(address); err != nil || strings.Contains(address, " ") {
			t.Errorf("%q is read as %q", text, servers)
		}
	})
}
