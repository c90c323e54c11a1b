//go:build linux

package limits_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestLimitForEachAddressThatIsFirstSetAfterAnUpgradeCountsOldConnections(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\necho\n}", address), nil)
	var open []*harness.Conn
	for range 3 {
		conn := harness.Dial(t, address)
		harness.Must(t, harness.Exchange(conn, "a", "a"))
		open = append(open, conn)
	}
	caddy.Upgrade(nil)
	caddy.Reload(harness.Appf("%s {\nmax_connections_per_ip 3\necho\n}", address))
	isServed := func() bool { return harness.Visit(address, nil, "a", "a") == nil }
	harness.Eventually(t, "a fourth connection to be refused", func() bool { return !isServed() })
	open[0].Close()
	harness.Eventually(t, "its place to be free", isServed)
}
