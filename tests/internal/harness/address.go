//go:build linux

package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Linux takes ephemeral ports from 32768 upwards, so no outgoing connection or listener on port 0 gets one of these.
const (
	firstPort = 20000
	portCount = 12000
)

// FreePort returns a port that is the test's own until it ends.
func FreePort(t testing.TB) int {
	t.Helper()
	return FreePorts(t, 1)
}

// FreePorts returns the first of n consecutive ports that are the test's own until it ends.
func FreePorts(t testing.TB, n int) int {
	t.Helper()
	for range 1000 {
		first, claimed := firstPort+rand.IntN(portCount-n), 0
		for claimed < n && claim(t, first+claimed) {
			claimed++
		}
		if claimed == n {
			return first
		}
	}
	t.Fatal("no free port")
	return 0
}

// FreeAddr returns 127.0.0.1 with a [FreePort].
func FreeAddr(t testing.TB) string {
	t.Helper()
	return "127.0.0.1:" + strconv.Itoa(FreePort(t))
}

// UnixAddr returns the address of a Unix socket that does not exist yet, as Caddy spells it: unix//tmp/....
func UnixAddr(t testing.TB) string {
	t.Helper()
	return "unix/" + filepath.Join(shortTempDir(t), "socket")
}

// Port returns the port of a TCP address.
func Port(address string) string {
	return address[strings.LastIndex(address, ":")+1:]
}

// ListeningSockets returns the inode of each IPv4 socket that listens on an address's port.
func ListeningSockets(t testing.TB, address string) (inodes []string) {
	t.Helper()
	port, err := strconv.Atoi(Port(address))
	Must(t, err)
	const local, state, inode, listening = 1, 3, 9, "0A"
	for line := range strings.Lines(ReadFile(t, "/proc/net/tcp")) {
		fields := strings.Fields(line)
		if fields[state] == listening && strings.HasSuffix(fields[local], fmt.Sprintf(":%04X", port)) {
			inodes = append(inodes, fields[inode])
		}
	}
	return slices.Compact(inodes) // A socket is listed twice if others open while the file is read.
}

// claim reserves a port. Caddy listens with SO_REUSEPORT, so two tests on one port would share their clients without
// an error. The lock is an abstract Unix socket, which every process sees and which dies with its holder.
func claim(t testing.TB, port int) bool {
	lock, err := net.ListenPacket("unixgram", "@ioloop-test-port-"+strconv.Itoa(port))
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = lock.Close() })
	return canBind(port)
}

// canBind does not listen: a child forked meanwhile would hold the port for a moment.
func canBind(port int) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil &&
		unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// shortTempDir is t.TempDir without the test's name, which may be too long for a socket's path.
func shortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ioloop")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// splitNetwork turns an address in Caddy's spelling into the arguments of net.Dial.
func splitNetwork(address string) (network, rest string) {
	if network, rest, found := strings.Cut(address, "/"); found {
		return network, rest
	}
	return "tcp", address
}
