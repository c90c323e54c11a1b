//go:build linux && interop && slow

package udp_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestByDefaultAPhoneCanBeCalled90SecondsAfterItHasRegistered(t *testing.T) {
	testSIP(t, 90*time.Second, "idle_timeout 1h10m", "")
}

func TestNgtcp2GoesOnAfterAPause(t *testing.T) {
	t.Parallel()
	const name = "localhost"
	dir, address := t.TempDir(), serveSitesByName(t, harness.NewCA(t), name, "other.test")
	outputOf(t, harness.Command(t, harness.Program(t, "gtlsclient", "ngtcp2-client"), "--quiet", "--timeout=55s", "--delay-stream=35s", "--no-pmtud",
		"--exit-on-all-streams-close", "--download="+dir, "127.0.0.1", harness.Port(address), "https://"+name+"/page"))
	expectEqual(t, "whether the page is whole", harness.ReadFile(t, filepath.Join(dir, "page")) == strings.Repeat(name, pageRepeats), true)
}

func TestWireGuardFollowsItsUpstreamToANewAddress(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		client, server := newHost(t, "--net"), newHost(t, "--net")
		ip(t, "link add near type veth peer name far netns "+client.pid, "addr add 10.7.0.1/24 dev near", "link set near up",
			"link add back type veth peer name home netns "+server.pid, "addr add 10.6.0.1/24 dev back", "link set back up")
		client.run("ip addr add 10.7.0.2/24 dev far", "ip link set far up")
		server.run("ip link set lo up", "ip addr add 10.6.0.2/24 dev home", "ip link set home up")
		names := harness.ServeDNS(t, "127.0.0.1:5353", "vpn.test. 1 A 10.6.0.2")
		harness.Start(t, harness.Appf("udp/:443 {\nproxy vpn.test:51820 {\nresolvers %s\n}\n}", names.Addr))
		startWireGuard(t, client, server)
		runUntilTheEnd(t, server.command(harness.Binary(t)+" respond --listen 10.8.0.1:7000 hello"))
		connects := func() bool {
			return client.command(harness.Binary(t)+" ioloop dial --timeout 2s 10.8.0.1:7000").Run() == nil
		}
		harness.Eventually(t, "the tunnel", connects)

		// The old address stays in the neighbour table, so nothing refuses what is sent there.
		ip(t, "neigh replace 10.6.0.2 dev back lladdr 02:00:00:00:00:01 nud permanent")
		server.run("ip addr flush dev home", "ip addr add 10.6.0.3/24 dev home")
		names.Set("vpn.test. 1 A 10.6.0.3")
		for deadline := time.Now().Add(2 * time.Minute); !connects(); {
			if time.Now().After(deadline) {
				t.Fatal("the tunnel has not followed")
			}
		}
	})
}
