//go:build linux && interop

package upgrade_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// released is the commit of version 0.2.0.
const released = "1af99dc"

// buildReleased builds that commit from the repository's history, unless IOLOOP_RELEASED_CADDY names such a binary.
func buildReleased(t *testing.T) string {
	if path := os.Getenv("IOLOOP_RELEASED_CADDY"); path != "" {
		return path
	}
	if exec.CommandContext(t.Context(), "git", "-C", harness.Root(), "cat-file", "-e", released+"^{commit}").Run() != nil {
		t.Skipf("this checkout lacks commit %s; run git fetch --unshallow, or set IOLOOP_RELEASED_CADDY to a build of it", released)
	}
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-c", `git archive "$1" | tar -xC "$2" && cd "$2" && go build -ldflags="-s -w" -o caddy ./tests/internal/caddy`, "sh", released, dir)
	build.Dir = harness.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", released, err, output)
	}
	return filepath.Join(dir, "caddy")
}

func TestUpgradeFromOrToTheReleasedFormatIsRefusedWithNothingChanged(t *testing.T) {
	t.Parallel()
	old, current := buildReleased(t), harness.Binary(t)
	for name, binaries := range map[string][2]string{"forward": {old, current}, "back": {current, old}} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, func(cmd *exec.Cmd) { // the first process must find itself at the path that is replaced
				harness.Must(t, os.Remove(cmd.Args[0]))
				harness.Must(t, os.Symlink(binaries[0], cmd.Args[0]))
				cmd.Path = binaries[0]
			})
			storms, sessions := r.storms(), r.openSessions()
			r.Install(`[ "$1" = validate ] || exec '` + binaries[1] + `' "$@"`) // the old one does not know all of the new JSON
			harness.ExpectError(t, r.TryUpgrade(storms), "format", "restart Caddy instead", "nothing has changed")
			expectEchoes(sessions...)
			r.expectServing()
			r.Reload(r.config)
			r.expectServing()
		})
	}
}
