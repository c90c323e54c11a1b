//go:build linux && interop

package udp_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestNgtcp2IsRoutedByNameAndFollowedToANewPort(t *testing.T) {
	t.Parallel()
	const name = "localhost" // which this client sends to an IP address, whatever its --sni says
	ca := harness.NewCA(t)
	plain, retrying := serveSitesByName(t, ca, name, "other.test"), serveSitesByName(t, ca, "other.test", name)
	for _, test := range []struct{ address, options string }{
		{plain, ""},
		{retrying, ""},
		{retrying, "--groups=-GROUP-ALL:+GROUP-FFDHE8192:+GROUP-X25519"}, // a hello that spans packets
		{plain, "--change-local-addr=100ms --nat-rebinding --delay-stream=500ms"},
	} {
		dir := t.TempDir()
		args := append(strings.Fields(test.options), "--quiet", "--exit-on-all-streams-close", "--download="+dir,
			"127.0.0.1", harness.Port(test.address), "https://"+name+"/page")
		if output, err := harness.Command(t, harness.Program(t, "gtlsclient", "ngtcp2-client"), args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", test, err, output)
		}
		if page := harness.ReadFile(t, filepath.Join(dir, "page")); page != strings.Repeat(name, pageRepeats) {
			t.Errorf("%v: got %d bytes: %.20q", test, len(page), page)
		}
	}
}
