//go:build linux

package upgrade_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// countChildren counts zombies too.
func countChildren(t *testing.T, parent int) (n int) {
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	harness.Must(t, err)
	for _, path := range paths {
		status, _ := os.ReadFile(path) // it may have gone
		n += strings.Count(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent))
	}
	return n
}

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
			first := caddy.PID
			for range 2 {
				caddy.Upgrade(nil)
				awaitOldProcesses(t, caddy)
			}
			harness.Eventually(t, "the second process to be reaped", func() bool { return countChildren(t, first) == 1 })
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
