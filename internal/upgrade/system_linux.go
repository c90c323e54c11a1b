package upgrade

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// linux is the system of a real process.
type linux struct {
	statuses map[int]int // of the children that have been reaped
}

func newSystem() system { return &linux{statuses: map[int]int{}} }

func (*linux) pid() int        { return os.Getpid() }
func (*linux) exit(status int) { os.Exit(status) }

func (*linux) signal(pid int, signal syscall.Signal) { _ = syscall.Kill(pid, signal) }

// canFollow is false for a container's first process, whose exit ends the container whatever systemd is told.
func (*linux) canFollow() bool { return os.Getenv("NOTIFY_SOCKET") != "" && os.Getpid() != 1 }

// follow is needed because Caddy's package notify sends only messages of its own.
func (*linux) follow(pid int) error {
	conn, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET"))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "MAINPID=%d\nREADY=1", pid)
	return err
}

func (*linux) takeSignals() <-chan os.Signal {
	taken := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}
	signals := make(chan os.Signal, len(taken))
	signal.Ignore(taken...) // which undoes Caddy's Notify
	signal.Notify(signals, taken...)
	return signals
}

// crashLine says why a Go program has crashed. Its stacks follow.
var crashLine = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

// validate finds most faults before the new binary has bound anything. It leaves out the logs, which have a writer already.
func (*linux) validate(ctx context.Context, binary string, config []byte) error {
	parts := map[string]json.RawMessage{}
	if err := json.Unmarshal(config, &parts); err != nil {
		return err
	}
	delete(parts, "logging")
	config = []byte("{}") // `caddy validate` panics at null, which is the config before any has been loaded
	if parts != nil {
		config, _ = json.Marshal(parts)
	}
	cmd := exec.CommandContext(ctx, binary, "validate", "--config", "-")
	cmd.Stdin, cmd.WaitDelay = bytes.NewReader(config), deathTime
	output, err := cmd.CombinedOutput()
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if said := lastWords(output); said != "" {
		return fmt.Errorf("%.1000s (%w)", said, err)
	}
	return err
}

func lastWords(output []byte) string {
	output = bytes.TrimSpace(output)
	line := crashLine.Find(output)
	if line == nil {
		line = output[bytes.LastIndexByte(output, '\n')+1:]
	}
	var logged struct{ Msg string }
	_ = json.Unmarshal(line, &logged) // it need not be Caddy's
	return cmp.Or(logged.Msg, strings.TrimPrefix(string(line), "Error: "))
}

// start gives the link as standard input, and not as a further descriptor, so that each fd/N keeps its number.
func (*linux) start(binary string, asChild bool) (pid int, conn *net.UnixConn, err error) {
	pair, err := handover.Pair()
	if err != nil {
		return 0, nil, err
	}
	defer handover.CloseAll(pair[1:])
	conn, err = handover.Conn(pair[0])
	if err != nil {
		return 0, nil, err
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{uintptr(pair[1]), 1, 2}}
	if !asChild {
		attributes.Sys = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT}
	}
	pid, err = syscall.ForkExec(binary, append([]string{binary, "ioloop", "take-over", "--"}, RunArgs()...), attributes)
	if err != nil {
		return 0, nil, errors.Join(err, conn.Close())
	}
	return pid, conn, nil
}

// watchChildren is for the first process, once it has no config whose modules might wait for children of their own.
// Each later process is its child, and in a container so is each orphan.
func (*linux) watchChildren() <-chan os.Signal {
	exits := make(chan os.Signal, 1)
	exits <- syscall.SIGCHLD // for those that have exited already
	signal.Notify(exits, syscall.SIGCHLD)
	return exits
}

func (l *linux) reap() {
	for {
		pid, status := wait(-1, syscall.WNOHANG)
		if pid <= 0 {
			return
		}
		l.statuses[pid] = status
	}
}

func (l *linux) await(pid int) int {
	status, reaped := l.statuses[pid]
	if !reaped {
		_, status = wait(pid, 0)
	}
	return status
}

// wait gives the status as a shell would.
func wait(pid, options int) (reaped, status int) {
	var result syscall.WaitStatus
	reaped, err := syscall.Wait4(pid, &result, options, nil)
	switch {
	case errors.Is(err, syscall.EINTR):
		return wait(pid, options)
	case err != nil: // a script started it, and had its status
		return 0, caddy.ExitCodeFailedQuit
	case result.Signaled():
		return reaped, 128 + int(result.Signal())
	}
	return reaped, result.ExitStatus()
}
