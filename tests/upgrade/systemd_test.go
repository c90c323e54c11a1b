//go:build linux

package upgrade_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

type notification struct {
	sender int
	text   string
}

// mockSystemd listens on a notify socket. heard ends that, and returns the messages in the order of their arrival.
func mockSystemd(t *testing.T) (prepare func(*exec.Cmd), heard func() []notification) {
	t.Helper()
	address := &net.UnixAddr{Net: "unixgram", Name: strings.TrimPrefix(harness.UnixAddr(t), "unix/")}
	systemd, err := net.ListenUnixgram("unixgram", address)
	harness.Must(t, err)
	t.Cleanup(func() { systemd.Close() })
	raw, _ := systemd.SyscallConn()
	harness.Must(t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1) }))
	harness.Must(t, err)
	result := make(chan []notification, 1)
	go func() {
		var all []notification
		for text, control := make([]byte, 4096), make([]byte, 64); ; {
			n, controlSize, _, _, err := systemd.ReadMsgUnix(text, control)
			if err != nil || string(text[:n]) == "end" {
				result <- all
				return
			}
			messages, _ := syscall.ParseSocketControlMessage(control[:controlSize])
			sender, _ := syscall.ParseUnixCredentials(&messages[0])
			all = append(all, notification{int(sender.Pid), string(text[:n])})
		}
	}()
	return func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+address.Name) }, func() []notification {
		_, err := systemd.WriteToUnix([]byte("end"), address)
		harness.Must(t, err)
		return harness.Receive(t, "the messages", result)
	}
}

// followMain reads the messages as systemd does, which ignores all but the main process's.
func followMain(main int, all []notification) (lastMain int, lastText string) {
	for _, n := range all {
		if n.sender == main {
			lastText = n.text
			_, _ = fmt.Sscanf(n.text, "MAINPID=%d", &main)
		}
	}
	return main, lastText
}

func TestSystemdIsToldOfTheNewMainProcessAndNeverThatTheServiceStops(t *testing.T) {
	t.Parallel()
	prepare, heard := mockSystemd(t)
	caddy := harness.StartUpgradable(t, harness.Appf(""), prepare)
	old := caddy.Upgrade(nil)
	harness.AwaitExit(t, old)
	harness.ExpectLines(t, harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", caddy.PID)), `^PPid:\s+`+strconv.Itoa(os.Getpid())+"$")
	all := heard()
	stops := slices.ContainsFunc(all, func(n notification) bool { return strings.Contains(n.text, "STOPPING") })
	if main, last := followMain(old, all); main != caddy.PID || !strings.HasSuffix(last, "READY=1") || stops {
		t.Errorf("want %d as the main process, and ready; got %+v", caddy.PID, all)
	}
}

func TestSystemdFollowsAnUpgradeThatBeginsBeforeTheLastHasReturned(t *testing.T) {
	t.Parallel()
	prepare, heard := mockSystemd(t)
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\n%s@ssh ssh\nroute @ssh {\necho\n}\n}", address, harness.Patient), prepare)
	silent := harness.Dial(t, address) // the first upgrade waits for it
	caddy.WaitMetric(1, "connections_open")
	first := caddy.Command("ioloop", "upgrade")
	harness.Must(t, first.Start())
	caddy.WaitLog("took over from the old process")

	harness.Eventually(t, "the second upgrade to be accepted", func() bool { return caddy.TryUpgrade(nil) == nil })
	silent.Close()
	harness.Must(t, first.Wait())
	all := heard()
	if main, _ := followMain(all[0].sender, all); main != caddy.PID {
		t.Errorf("the main process is %d, want %d; got %+v", main, caddy.PID, all)
	}
}
