//go:build linux

package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Caddy is a running caddy process. A data race or a panic in it fails the test.
type Caddy struct {
	// Home is its home and working directory. Its storage is in .local/share/caddy there.
	Home string

	t       testing.TB
	cmd     *exec.Cmd
	log     logBuffer
	exited  chan struct{}
	exitErr error
}

// Start runs caddy with a Caddyfile or JSON, and returns once it serves. Env holds more NAME=value pairs.
//
// The config needs no admin or trust options. It must leave the default log on standard error, at INFO or DEBUG.
func Start(t testing.TB, config string, env ...string) *Caddy {
	t.Helper()
	c, err := TryStart(t, config, env...)
	Must(t, err)
	return c
}

// TryStart is [Start] for a config that may fail to load.
func TryStart(t testing.TB, config string, env ...string) (*Caddy, error) {
	t.Helper()
	return tryStart(t, Binary(t), config, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, env...) })
}

// StartBinary is Start for a caddy that the test has built.
func StartBinary(t testing.TB, binary, config string) *Caddy {
	t.Helper()
	c, err := tryStart(t, binary, config, func(*exec.Cmd) {})
	Must(t, err)
	return c
}

// StartEarly is Start, but returns as soon as Caddy says that it has started. That is a moment before ioloop's config is active.
func StartEarly(t testing.TB, config string) *Caddy {
	t.Helper()
	c, err := launch(t, Binary(t), config, func(*exec.Cmd) {})
	Must(t, err)
	return c
}

func tryStart(t testing.TB, binary, config string, prepare func(*exec.Cmd)) (*Caddy, error) {
	t.Helper()
	c, err := launch(t, binary, config, prepare)
	if err != nil {
		return nil, err
	}
	// Any command returns only once the config is active. It fails if the config has no admin endpoint.
	_, _, _ = c.requestOnce(http.MethodGet, "/ioloop/connections", "", nil)
	return c, nil
}

func launch(t testing.TB, binary, config string, prepare func(*exec.Cmd)) (*Caddy, error) {
	t.Helper()
	c := &Caddy{Home: shortTempDir(t), t: t, exited: make(chan struct{})}
	c.cmd = caddyCommand(t, binary, c.Home, "run", "--config", writeConfig(t, withoutTrustInstall(config)))
	prepare(c.cmd)
	c.cmd.Stdout, c.cmd.Stderr = &c.log, &c.log
	Must(t, c.cmd.Start())
	go func() {
		c.exitErr = c.cmd.Wait()
		close(c.exited)
	}()
	t.Cleanup(c.finish)

	serving := func() bool { return len(c.Logs("serving initial configuration")) > 0 }
	Eventually(t, "caddy to start", func() bool { return c.Exited() || serving() })
	if !serving() {
		return nil, fmt.Errorf("caddy did not start: %s", readable(c.Output()))
	}
	return c, nil
}

func (c *Caddy) finish() {
	_ = c.cmd.Process.Kill()
	<-c.exited
	output := c.Output()
	if at := crash.FindStringIndex(output); at != nil {
		c.t.Errorf("caddy raced or panicked:\n%.16000s", output[at[0]:])
	} else if c.t.Failed() {
		c.t.Logf("the end of caddy's log:\n%s", output[max(0, len(output)-4000):])
	}
}

// Reload loads another Caddyfile or JSON, even an unchanged one, as caddy reload --force does.
func (c *Caddy) Reload(config string) {
	c.t.Helper()
	Must(c.t, c.TryReload(config))
}

// TryReload is [Caddy.Reload] for a config that may fail to load.
func (c *Caddy) TryReload(config string) error {
	header := http.Header{"Content-Type": {"text/caddyfile"}, "Cache-Control": {"must-revalidate"}}
	if isJSON(config) {
		header.Set("Content-Type", "application/json")
	}
	status, body, err := c.request(http.MethodPost, "/load", withoutTrustInstall(config), header)
	if err != nil {
		return err
	}

	// The adapter's warnings may come first, and then the status is 200 whatever follows.
	for answers := json.NewDecoder(strings.NewReader(body)); answers.More(); {
		var answer any
		if err := answers.Decode(&answer); err != nil {
			return fmt.Errorf("reload answered %q: %w", body, err)
		}
		if object, _ := answer.(map[string]any); object["error"] != nil {
			return errors.New(Entry(object).Text("error"))
		}
	}
	if status != http.StatusOK {
		return fmt.Errorf("reload answered %d %s", status, body)
	}
	return nil
}

// Admin makes a request to the admin API. A body is JSON.
func (c *Caddy) Admin(method, path, body string) (status int, answer string) {
	c.t.Helper()
	status, answer, err := c.request(method, path, body, http.Header{"Content-Type": {"application/json"}})
	Must(c.t, err)
	return status, answer
}

// Get returns what the admin API has at a path, such as /metrics.
func (c *Caddy) Get(path string) string {
	c.t.Helper()
	status, answer := c.Admin(http.MethodGet, path, "")
	if status != http.StatusOK {
		c.t.Fatalf("GET %s: %d %s", path, status, answer)
	}
	return answer
}

// GetJSON decodes what the admin API has at a path.
func (c *Caddy) GetJSON(path string, into any) {
	c.t.Helper()
	Must(c.t, json.Unmarshal([]byte(c.Get(path)), into))
}

// AdminAddr returns the address of the admin endpoint.
func (c *Caddy) AdminAddr() string {
	return adminAddr(c.Home)
}

// request tries again when it gets no answer at all. Each reload replaces Caddy's admin server, and for a moment the old
// one still accepts connections, which it closes without acting on them.
func (c *Caddy) request(method, path, body string, header http.Header) (status int, answer string, err error) {
	for deadline := time.Now().Add(Patience); ; {
		status, answer, err = c.requestOnce(method, path, body, header)
		var failed *net.OpError
		if status != 0 || errors.As(err, &failed) && failed.Op == "dial" || time.Now().After(deadline) {
			return status, answer, err
		}
	}
}

func (c *Caddy) requestOnce(method, path, body string, header http.Header) (int, string, error) {
	request, err := http.NewRequest(method, "http://127.0.0.1"+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Header = header
	client := http.Client{Timeout: Patience, Transport: &http.Transport{
		DisableKeepAlives: true, // A kept connection would count among caddy's descriptors and goroutines.
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return Connect(c.AdminAddr(), nil)
		},
	}}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}

// Run runs a caddy command against this process's admin endpoint, and returns its standard output.
// The error holds its standard error.
func (c *Caddy) Run(args ...string) (string, error) {
	c.t.Helper()
	return output(c.t, c.Command(args...))
}

// Operate runs caddy ioloop with the arguments given, which must succeed, and returns what it prints.
func (c *Caddy) Operate(args ...string) string {
	c.t.Helper()
	printed, err := c.Run(append([]string{"ioloop"}, args...)...)
	Must(c.t, err)
	return printed
}

// Command prepares what [Caddy.Run] would run, for a test that needs its input or its output as it comes.
func (c *Caddy) Command(args ...string) *exec.Cmd {
	c.t.Helper()
	return caddyCommand(c.t, c.cmd.Path, c.Home, args...)
}

// Signal sends the process a signal. SIGTERM begins a graceful stop.
func (c *Caddy) Signal(signal os.Signal) {
	c.t.Helper()
	Must(c.t, c.cmd.Process.Signal(signal))
}

// Stop stops the process gracefully and waits for it.
func (c *Caddy) Stop() {
	c.t.Helper()
	c.Signal(syscall.SIGTERM)
	c.Wait()
}

// Wait waits for the process to exit with status 0.
func (c *Caddy) Wait() {
	c.t.Helper()
	Receive(c.t, "caddy to exit", c.exited)
	Must(c.t, c.exitErr)
}

// Exited reports whether the process has ended.
func (c *Caddy) Exited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}
