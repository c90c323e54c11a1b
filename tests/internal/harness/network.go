//go:build linux

package harness

import (
	"bytes"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// InOwnNetwork runs the body of a top-level test in a process whose network has loopback alone, so that it may listen
// on a wildcard address without being exposed.
func InOwnNetwork(t *testing.T, body func()) {
	t.Helper()
	inNamespaces(t, body, func(attributes *syscall.SysProcAttr) {
		attributes.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	})
}

// InOwnNetworkAsRoot is [InOwnNetwork] for servers that change to users of their own. It needs root, and has its own mounts too.
func InOwnNetworkAsRoot(t *testing.T, body func()) {
	t.Helper()
	inNamespaces(t, body, func(attributes *syscall.SysProcAttr) {
		attributes.Unshareflags = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS
	})
}

func inNamespaces(t *testing.T, body func(), choose func(*syscall.SysProcAttr)) {
	t.Helper()
	const inside = "IOLOOP_OWN_NETWORK"
	if os.Getenv(inside) != "" {
		raiseLoopback(t)
		body()
		return
	}

	self, err := os.Executable()
	Must(t, err)
	cmd := Command(t, self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1", "IOLOOP_CADDY="+Binary(t))
	choose(cmd.SysProcAttr)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		SkipOutsideCI(t, "this system gives the test no network namespace: %v", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	if bytes.Contains(output.Bytes(), []byte("--- SKIP: "+t.Name()+" ")) {
		t.Skip(&output)
	}
}

func raiseLoopback(t *testing.T) {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	Must(t, err)
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		SkipOutsideCI(t, "this system does not let the test configure its network namespace: %v", err)
	}
}
