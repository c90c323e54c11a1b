//go:build linux

package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// Command prepares any program so that it dies with the test, even if the test's process is killed.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a caddy command that needs no running Caddy, and returns its standard output.
// The error holds its standard error.
func Run(t testing.TB, args ...string) (string, error) {
	t.Helper()
	return output(t, caddyCommand(t, Binary(t), shortTempDir(t), args...))
}

// Validate runs caddy validate on a Caddyfile or JSON, exactly as given.
func Validate(t testing.TB, config string) error {
	t.Helper()
	_, err := Run(t, "validate", "--config", writeConfig(t, config))
	return err
}

// Adapt returns the JSON for a Caddyfile, exactly as given.
func Adapt(t testing.TB, caddyfile string) (string, error) {
	t.Helper()
	return Run(t, "adapt", "--config", WriteFile(t, "Caddyfile", caddyfile))
}

// ExpectError fails the test unless err is an error that says all of the fragments.
func ExpectError(t testing.TB, err error, fragments ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", fragments)
	}
	for _, fragment := range fragments {
		if !strings.Contains(err.Error(), fragment) {
			t.Errorf("the error lacks %q: %v", fragment, err)
		}
	}
}

// ExpectLines fails the test unless each pattern matches in some line of a command's output.
func ExpectLines(t testing.TB, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("no line matches %s in:\n%s", pattern, output)
		}
	}
}

// caddyCommand confines caddy to a home of its own. With no PATH it cannot run the programs that change a trust
// store, whatever its config says.
func caddyCommand(t testing.TB, binary, home string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := Command(t, binary, args...)
	cmd.Dir = home
	cmd.Env = []string{"HOME=" + home, "CADDY_ADMIN=" + adminAddr(home), "GORACE=atexit_sleep_ms=0"}
	return cmd
}

func adminAddr(home string) string {
	return "unix/" + home + "/admin"
}

var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|"level":"error".*"msg":"[^"]*panic`)

func output(t testing.TB, cmd *exec.Cmd) (string, error) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	Must(t, cmd.Start())
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	err := Receive(t, "caddy "+cmd.Args[1]+" to end", done)
	if crash.Match(stderr.Bytes()) {
		t.Errorf("caddy raced or panicked:\n%s", &stderr)
	}
	if err != nil {
		err = errors.Join(fmt.Errorf("caddy %s: %w", cmd.Args[1], err), errors.New(readable(stderr.String())))
	}
	return stdout.String(), err
}

// readable reduces JSON log lines to their errors, without escapes.
func readable(stderr string) string {
	var text strings.Builder
	for line := range strings.Lines(stderr) {
		switch entry := parseEntry(line); {
		case entry == nil:
			text.WriteString(line)
		case entry.Text("level") != "info" && entry.Text("level") != "warn":
			fmt.Fprintln(&text, entry.Text("msg"), entry.Text("error"))
		}
	}
	return text.String()
}
