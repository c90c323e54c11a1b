//go:build linux

// Package explain_test tests the commands explain, trace and proxy.
package explain_test

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// explain runs the command on a Caddyfile, and fails the test if it fails.
func explain(t testing.TB, caddyfile string, args ...string) string {
	t.Helper()
	output, err := tryExplain(t, caddyfile, args...)
	harness.Must(t, err)
	return output
}

func tryExplain(t testing.TB, caddyfile string, args ...string) (string, error) {
	t.Helper()
	return harness.Run(t, append([]string{"ioloop", "explain", "--config", harness.WriteFile(t, "Caddyfile", caddyfile)}, args...)...)
}

// expectInOrder fails the test unless the output has the fragments, one after another.
func expectInOrder(t testing.TB, output string, fragments ...string) {
	t.Helper()
	rest := output
	for _, fragment := range fragments {
		var found bool
		_, rest, found = strings.Cut(rest, fragment)
		if !found {
			t.Fatalf("%q is missing or out of order in:\n%s", fragment, output)
		}
	}
}

// A watcher is a running `caddy ioloop trace`, whose output is read only when the test asks.
type watcher struct {
	t      testing.TB
	cmd    *exec.Cmd
	out    *bufio.Reader
	stderr io.Reader
}

// watch returns once the command has said that it is watching.
func watch(t testing.TB, caddy *harness.Caddy, flags ...string) *watcher {
	t.Helper()
	cmd := caddy.Command(append([]string{"ioloop", "trace"}, flags...)...)
	stdout, err := cmd.StdoutPipe()
	harness.Must(t, err)
	pipe, err := cmd.StderrPipe()
	harness.Must(t, err)
	harness.Must(t, cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Kill()
		cmd.Wait()
	})
	w := &watcher{t: t, cmd: cmd, out: bufio.NewReader(stdout)}
	stderr := bufio.NewReader(pipe)
	if first, _ := stderr.ReadString('\n'); !strings.HasPrefix(first, "Watching") {
		t.Fatalf("trace said %q", first)
	}
	w.stderr = stderr
	return w
}

// readUntil returns the output up to the first line that has the fragment, or all of it if none has.
func (w *watcher) readUntil(fragment string) string {
	w.t.Helper()
	read := make(chan string, 1)
	go func() {
		var output strings.Builder
		for {
			line, err := w.out.ReadString('\n')
			output.WriteString(line)
			if err != nil || strings.Contains(line, fragment) {
				read <- output.String()
				return
			}
		}
	}()
	return harness.Receive(w.t, "a line of trace with "+fragment, read)
}

// finish waits for the command to end well, and returns the rest of its output.
func (w *watcher) finish() string {
	w.t.Helper()
	output := w.readUntil("\x00")
	harness.Must(w.t, w.cmd.Wait())
	return output
}
