//go:build linux

package harness

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Upgradable is a caddy whose binary a test may replace. The processes that take over from it share its log, and end with the test.
type Upgradable struct {
	*Caddy
	// PID is that of the process in charge.
	PID int

	path string
}

// StartUpgradable is [Start], with a function that may change the command, or nil.
func StartUpgradable(t testing.TB, config string, prepare func(*exec.Cmd)) *Upgradable {
	t.Helper()
	u := &Upgradable{path: filepath.Join(shortTempDir(t), "caddy")}
	Must(t, os.Symlink(Binary(t), u.path))
	var err error
	u.Caddy, err = tryStart(t, Binary(t), config, func(cmd *exec.Cmd) {
		if cmd.Args[0], cmd.SysProcAttr.Setpgid = u.path, true; prepare != nil {
			prepare(cmd)
		}
	})
	Must(t, err)
	u.PID = u.cmd.Process.Pid
	group := u.PID
	t.Cleanup(func() { _ = syscall.Kill(-group, syscall.SIGKILL) })
	return u
}

// Install replaces the binary with a shell script, in which $caddy is the real one.
func (u *Upgradable) Install(script string) {
	u.t.Helper()
	syscall.ForkLock.RLock() // a child that another test forks meanwhile would hold the file open, and it could not be run
	err := os.WriteFile(u.path+".new", fmt.Appendf(nil, "#!/bin/sh\ncaddy='%s'\n%s\n", Binary(u.t), script), 0o700)
	syscall.ForkLock.RUnlock()
	Must(u.t, err)
	Must(u.t, os.Rename(u.path+".new", u.path))
}

// Upgrade runs caddy ioloop upgrade, which must succeed, with the storms in full swing throughout. It returns the old process's id.
func (u *Upgradable) Upgrade(storms []*Storm, flags ...string) (old int) {
	u.t.Helper()
	old = u.PID
	Must(u.t, u.TryUpgrade(storms, flags...))
	return old
}

// TryUpgrade is Upgrade for one that may fail.
func (u *Upgradable) TryUpgrade(storms []*Storm, flags ...string) error {
	u.t.Helper()
	var printed string
	result := make(chan error, 1)
	go func() {
		var err error
		printed, err = u.Run(append([]string{"ioloop", "upgrade", "--json"}, flags...)...)
		result <- err
	}()
	for ended := false; !ended && len(storms) > 0; {
		ended = len(result) > 0
		for _, storm := range storms {
			storm.Await(5)
		}
	}
	if err := Receive(u.t, "the upgrade to end", result); err != nil {
		return err
	}
	var answer struct{ PID int }
	Must(u.t, json.Unmarshal([]byte(printed), &answer))
	u.PID = answer.PID
	return nil
}

// AwaitRetired waits for an old process to have nothing left. The first one then stays for its supervisor, and any other exits.
func (u *Upgradable) AwaitRetired(pid int) {
	u.t.Helper()
	if pid != u.cmd.Process.Pid {
		AwaitExit(u.t, pid)
		return
	}
	Eventually(u.t, "the first process to have nothing left", func() bool {
		var status struct {
			Old []struct{ PID int } `json:"old_processes"`
		}
		u.GetJSON("/ioloop/status", &status)
		return len(status.Old) == 0 || status.Old[0].PID != pid
	})
}

// PassSockets gives Caddy a TCP socket as descriptor 3 and a UDP one as 4, both blocking, as systemd does.
func PassSockets(t testing.TB, address string) func(*exec.Cmd) {
	t.Helper()
	stream, err := net.Listen("tcp", address)
	Must(t, err)
	datagrams, err := net.ListenPacket("udp", address)
	Must(t, err)
	var files []*os.File
	for _, socket := range []interface {
		File() (*os.File, error)
		Close() error
	}{stream.(*net.TCPListener), datagrams.(*net.UDPConn)} {
		file, err := socket.File()
		Must(t, err)
		Must(t, socket.Close())
		t.Cleanup(func() { file.Close() })
		files = append(files, file)
	}
	return func(cmd *exec.Cmd) { cmd.ExtraFiles = files }
}

// Running reports whether a process has yet to exit.
func Running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !strings.Contains(string(status), "State:\tZ")
}

// AwaitExit waits for a process to exit.
func AwaitExit(t testing.TB, pid int) {
	t.Helper()
	Eventually(t, fmt.Sprintf("process %d to exit", pid), func() bool { return !Running(pid) })
}

// ExitStatus waits for the first process to exit, as its supervisor would.
func (u *Upgradable) ExitStatus() int {
	u.t.Helper()
	Receive(u.t, "caddy to exit", u.exited)
	return u.cmd.ProcessState.ExitCode()
}
