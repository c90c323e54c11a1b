//go:build linux && interop

package release_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := harness.Command(t, program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	run(t, packaged(""), harness.Program(t, "promtool", "prometheus"), "test", "rules", "alerts_test.yml")
}

func TestArchiveServesTheExampleForAnUnprivilegedUser(t *testing.T) {
	t.Parallel()
	const nobody = 65534
	dir, err := os.MkdirTemp("", "ioloop-dist") // that user can enter it, unlike a test's own
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	harness.Must(t, os.Chmod(dir, 0o777))
	dist, name := filepath.Join(dir, "dist"), "caddy-ioloop-v9.9.9-linux-"+runtime.GOARCH
	run(t, harness.Root(), "make", "dist", "VERSION=v9.9.9", "ARCHS="+runtime.GOARCH, "DIST="+dist)
	run(t, dist, "sha256sum", "--check", "SHA256SUMS")
	run(t, dir, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	unpacked := func(file string) string { return filepath.Join(dir, name, file) }

	binary, err := elf.Open(unpacked("caddy"))
	harness.Must(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	harness.ExpectLines(t, run(t, dir, unpacked("caddy"), "ioloop", "version"), `ioloop v9\.9\.9`, `Caddy +v2\..*`)
	harness.ReadFile(t, unpacked("alerts.yml"))

	unit := strings.ReplaceAll(harness.ReadFile(t, unpacked("caddy.service")), "/usr/local/bin/caddy", unpacked("caddy"))
	if said := run(t, dir, harness.Program(t, "systemd-analyze", "systemd"), "verify", harness.WriteFile(t, "caddy.service", unit)); strings.Contains(said, "caddy.service") {
		t.Errorf("systemd-analyze says: %s", said)
	}

	var pairs []string
	for _, port := range []string{"9000", "9001", "9002", "9080", "9443"} {
		pairs = append(pairs, port, strconv.Itoa(harness.FreePort(t)))
	}
	freePorts := strings.NewReplacer(pairs...)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "Caddyfile"), []byte(freePorts.Replace(harness.ReadFile(t, unpacked("Caddyfile.example")))), 0o644))
	caddy := harness.Command(t, unpacked("caddy"), "run")
	caddy.Dir, caddy.Env = dir, []string{"HOME=" + dir, "CADDY_ADMIN=unix/" + filepath.Join(dir, "admin")}
	if os.Geteuid() == 0 {
		caddy.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	harness.Must(t, caddy.Start())
	defer caddy.Wait()
	defer caddy.Process.Kill()
	harness.Eventually(t, "the example to serve", func() bool {
		return harness.Visit(freePorts.Replace("127.0.0.1:9000"), nil, "hello", "olleh") == nil &&
			harness.Visit(freePorts.Replace("127.0.0.1:9002"), nil, "GET /proxy HTTP/1.0\r\nHost: a\r\n\r\n", "HTTP/1.0 200") == nil &&
			harness.Visit(freePorts.Replace("127.0.0.1:9080"), nil, "GET /status HTTP/1.0\r\nHost: localhost\r\n\r\n", "HTTP/1.0 200") == nil
	})
}
