//go:build interop

package docs_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestCommandsInTheREADMEPrintWhatItShows(t *testing.T) {
	t.Parallel()
	harness.Program(t, "nc.openbsd", "netcat-openbsd")
	harness.Program(t, "openssl", "openssl")
	harness.Program(t, "curl", "curl")
	_, freePorts := startExample(t)

	readme := freePorts.Replace(harness.ReadFile(t, filepath.Join(harness.Root(), "README.md")))
	session := regexp.MustCompile("(?s)```console(\n.*?)```").FindStringSubmatch(readme)[1]
	for _, step := range strings.Split(session, "\n$ ")[1:] {
		command, want, _ := strings.Cut(step, "\n")
		got, err := harness.Command(t, "timeout", "60", "sh", "-c", command).Output()
		if err != nil || strings.TrimSpace(string(got)) != strings.TrimSpace(want) {
			t.Errorf("%s\ngot %q and error %v, want %q", command, got, err, want)
		}
	}
}
