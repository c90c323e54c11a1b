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

func TestProcessThatHasGivenWayAnswersNoCommand(t *testing.T) {
	t.Parallel()
	address, slow, upstream := harness.FreeAddr(t), harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\nproxy %s\n}\n%s {\n%s@ssh ssh\nroute @ssh {\necho\n}\n}", address, upstream, slow, harness.Patient), nil)
	expectEchoes(harness.Dial(t, address))
	caddy.Upgrade(nil)
	silent := harness.Dial(t, slow) // which keeps the second process's config running
	caddy.WaitMetric(2, "connections_open")
	upgrade := caddy.Command("ioloop", "upgrade")
	harness.Must(t, upgrade.Start())
	harness.Eventually(t, "the third process to be in charge", func() bool { return len(caddy.Logs("took over from the old process")) == 2 })

	for range 50 { // the second no longer sees the first one's connections, so it would end a drain --wait
		var upstreams []struct{ Connections int }
		caddy.GetJSON("/ioloop/upstreams", &upstreams)
		if upstreams[0].Connections != 1 {
			t.Fatalf("the upstream has %d connections, want 1", upstreams[0].Connections)
		}
	}
	expectEchoes(silent)
	harness.Must(t, upgrade.Wait())
}
