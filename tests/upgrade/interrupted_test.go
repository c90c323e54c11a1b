//go:build linux

package upgrade_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestNewProcessThatIsToldToStopWhileItLoadsChangesNothing(t *testing.T) {
	t.Parallel()
	address, site, pidFile := harness.FreeAddr(t), harness.UnixAddr(t), harness.WriteFile(t, "pid", "")
	gate := harness.WriteFile(t, "gate", strings.TrimPrefix(site, "unix/"))
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\necho\n}", address)+fmt.Sprintf("http:// {\nbind unix/{file.%s}\nrespond ok\n}", gate), nil)
	// The new process waits in the middle of its config, where it reads that file.
	caddy.Install(fmt.Sprintf(`[ "$1" = validate ] || { echo $$ >'%s'; /usr/bin/mkfifo '%s.new'; /bin/mv '%[2]s.new' '%[2]s'; }; exec "$caddy" "$@"`, pidFile, gate))
	result := make(chan error, 1)
	go func() {
		_, err := caddy.Run("ioloop", "upgrade", "--timeout", "30s")
		result <- err
	}()
	harness.Eventually(t, "the new process to load its config", func() bool {
		if info, err := os.Stat(gate); err != nil || info.Mode().IsRegular() {
			return false
		}
		opened, err := os.OpenFile(gate, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		t.Cleanup(func() { opened.Close() })
		return err == nil
	})
	pid, err := strconv.Atoi(strings.TrimSpace(harness.ReadFile(t, pidFile)))
	harness.Must(t, err)
	harness.Must(t, syscall.Kill(pid, syscall.SIGTERM))

	harness.ExpectError(t, harness.Receive(t, "the upgrade to end", result), "it ended before it was serving", "nothing has changed")
	expectEchoes(harness.Dial(t, address))
	harness.Must(t, visitSite(site, nil))
}
