//go:build linux

package upgrade_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestCommandsAndMetricsCoverTheConnectionsOfOldProcesses(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\nname door\necho\n}", address), nil)
	var clients []*harness.Conn
	for i := range 3 {
		if i > 0 {
			caddy.Upgrade(nil)
		}
		clients = append(clients, harness.Dial(t, address))
		expectEchoes(clients[i])
	}

	var list struct {
		Connections []struct {
			ID     uint64
			Client string
		}
	}
	caddy.GetJSON("/ioloop/connections", &list)
	if len(list.Connections) != len(clients) {
		t.Fatalf("listed %+v, want one in each process", list.Connections)
	}
	harness.ExpectLines(t, caddy.Operate("status"), `^door +3 `)
	harness.ExpectLines(t, caddy.Operate("top"), `^127\.0\.0\.1 +3 `)
	caddy.WaitMetric(3, "connections_open")

	caddy.Operate("close", fmt.Sprint(list.Connections[0].ID))
	clients[0].ExpectReset()
	expectEchoes(clients[1:]...)
	caddy.Operate("close", "--server", "door")
	clients[1].ExpectReset()
	clients[2].ExpectReset()

	awaitOldProcesses(t, caddy)
	caddy.Upgrade(nil) // the totals outlast the processes that counted them
	awaitOldProcesses(t, caddy)
	caddy.WaitMetric(0, "connections_open")
	caddy.WaitMetric(3, "closes_total", `cause="killed"`)
	caddy.WaitMetric(float64(5*len(sshGreeting)), "bytes_total", `direction="in"`)
}

func TestOldProcessThatIsStoppedHoldsUpNoCommandAndNoUpgrade(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\necho\n}", address), nil)
	client := harness.Dial(t, address)
	expectEchoes(client)
	first := caddy.Upgrade(nil)
	harness.Must(t, syscall.Kill(first, syscall.SIGSTOP))
	caddy.Operate("status")
	caddy.AwaitRetired(caddy.Upgrade(nil))

	harness.Must(t, syscall.Kill(first, syscall.SIGCONT))
	expectEchoes(client)
	caddy.WaitMetric(float64(2*len(sshGreeting)), "bytes_total", `direction="in"`)
}
