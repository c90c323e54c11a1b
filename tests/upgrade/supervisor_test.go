//go:build linux

package upgrade_test

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestSupervisorThatWaitsForItsChildKeepsTheServiceThroughUpgrades(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*exec.Cmd){
		"plain":                      nil,
		"as a container's first one": func(cmd *exec.Cmd) { inOwnPIDNamespace(cmd) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if prepare != nil && inOwnPIDNamespace(harness.Command(t, "/bin/true")).Run() != nil {
				harness.SkipOutsideCI(t, "this system gives the test no pid namespace")
			}
			address := harness.FreeAddr(t)
			caddy := harness.StartUpgradable(t, harness.Appf("grace_period 0\n%s {\necho\n}", address), prepare)
			for range 2 {
				caddy.Upgrade(nil)
				awaitOldProcesses(t, caddy)
			}
			client := harness.Dial(t, address)
			expectEchoes(client)

			caddy.Signal(syscall.SIGUSR1)
			caddy.WaitLog("successfully reloaded config from file")
			caddy.Stop() // by a signal to the first process, whose status must be 0
			client.ExpectReset()
			harness.ExpectRefused(t, address)
		})
	}
}

func TestSupervisorSeesACrashOfTheProcessInCharge(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("grace_period 100ms\n%s {\necho\n}", address), nil)
	client := harness.Dial(t, address)
	expectEchoes(client)
	caddy.Upgrade(nil)
	caddy.Upgrade(nil)
	harness.Must(t, syscall.Kill(caddy.PID, syscall.SIGKILL))
	client.ExpectReset()
	if status := caddy.ExitStatus(); status != 128+int(syscall.SIGKILL) {
		t.Errorf("the first process exited with %d", status)
	}
}

func TestInterruptOfTheWholeGroupStopsAllProcessesInOrder(t *testing.T) {
	t.Parallel()
	caddy := harness.StartUpgradable(t, harness.Appf(""), nil)
	group := caddy.Upgrade(nil)
	harness.Must(t, syscall.Kill(-group, syscall.SIGINT)) // as a terminal does
	caddy.Wait()
}
