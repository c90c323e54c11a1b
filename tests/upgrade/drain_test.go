//go:build linux

package upgrade_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestDrainWaitsForTheUpstreamsConnectionsInOldProcesses(t *testing.T) {
	t.Parallel()
	address, other := harness.FreeAddr(t), harness.FreeAddr(t)
	drained := harness.Listen(t, harness.Echo).Addr
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\nproxy %s\n}\n%s {\nproxy %s\n}", address, drained, other, harness.Listen(t, harness.Echo).Addr), nil)
	session, unrelated := harness.Dial(t, address), harness.Dial(t, other)
	expectEchoes(session, unrelated)
	caddy.Upgrade(nil)

	_, err := caddy.Run("ioloop", "drain", drained, "--wait", "--timeout", "1ms")
	harness.ExpectError(t, err, "still has 1 connection")
	session.Close()
	harness.ExpectLines(t, caddy.Operate("drain", drained, "--wait", "--timeout", "1m"), "has no connections left")
	expectEchoes(unrelated)
}
