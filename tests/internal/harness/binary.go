//go:build linux

package harness

import (
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Root returns the repository's directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Binary returns the path of the caddy under test.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Must(t, err)
	return path
}

// HasRaceDetector reports whether the caddy under test has the race detector, which multiplies its resident memory.
func HasRaceDetector(t testing.TB) bool {
	t.Helper()
	info, err := buildinfo.ReadFile(Binary(t))
	Must(t, err)
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// NeedTestModules skips a test of the third party's modules in tests/internal/caddy, if another binary is under test.
func NeedTestModules(t testing.TB) {
	t.Helper()
	if filepath.Base(Binary(t)) != builtName() {
		t.Skip("its modules are only in tests/internal/caddy")
	}
}

func builtName() string {
	if raceEnabled {
		return "caddy-test-race"
	}
	return "caddy-test"
}

// Program returns the path of an outside program, or fails the test with the Debian package to install.
// Tests that call it carry the build tag interop.
func Program(t testing.TB, name, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s: apt-get install %s", name, debianPackage)
	}
	return path
}

// SkipOutsideCI skips a test for want of something that the system does not give it. With CI=true it fails the test,
// since nobody would see the skip.
func SkipOutsideCI(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format+" (with CI=true, this is a failure and not a skip)", args...)
	}
	t.Skipf(format, args...)
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("IOLOOP_CADDY"); path != "" {
		return exec.LookPath(path)
	}
	if err := dependOnSources(); err != nil {
		return "", err
	}

	// Test packages run as parallel processes. The first one builds, and the others find the binary up to date.
	source, err := os.Open(filepath.Join(Root(), "tests", "internal", "caddy"))
	if err != nil {
		return "", err
	}
	defer source.Close()
	if err := unix.Flock(int(source.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("locking %s: %w", source.Name(), err)
	}

	// The path is the same on every run, because go build leaves an up-to-date binary alone.
	path := filepath.Join(Root(), "bin", builtName())
	build := exec.Command("go", "build", "-race="+strconv.FormatBool(raceEnabled), "-ldflags=-s -w", "-o", path,
		source.Name())
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building caddy: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources lists the source directories. The tests do not import the plugin, so this is how go test learns
// that a cached result is void once the plugin has changed.
func dependOnSources() error {
	return filepath.WalkDir(Root(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != Root() && (entry.Name() == "bin" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		return err
	})
}
