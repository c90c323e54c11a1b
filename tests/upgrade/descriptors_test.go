//go:build linux

package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestUpgradeNeedsNoFreeDescriptorForEachSocket(t *testing.T) {
	t.Parallel()
	const ports = 200
	first := harness.FreePorts(t, ports)
	addresses := fmt.Sprintf("127.0.0.1:%d-%d", first, first+ports-1)
	caddy := harness.StartUpgradable(t, harness.Appf("%s udp/%[1]s {\necho\n}", addresses), nil)
	last := fmt.Sprint("127.0.0.1:", first+ports-1)
	harness.DialUDP(t, last).AskUntil("a", "a")
	caddy.LimitDescriptors(caddy.Descriptors() * 3 / 2)
	caddy.Upgrade(nil)
	harness.Must(t, harness.Visit(last, nil, "a", "a"))
	harness.DialUDP(t, last).AskUntil("a", "a")
}
