//go:build linux

package upgrade_test

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// passSockets gives Caddy a TCP socket as descriptor 3 and a UDP one as 4, both blocking, as systemd does.
func passSockets(t *testing.T, address string) func(*exec.Cmd) {
	t.Helper()
	stream, err := net.Listen("tcp", address)
	harness.Must(t, err)
	datagrams, err := net.ListenPacket("udp", address)
	harness.Must(t, err)
	var files []*os.File
	for _, socket := range []interface {
		File() (*os.File, error)
		Close() error
	}{stream.(*net.TCPListener), datagrams.(*net.UDPConn)} {
		file, err := socket.File()
		harness.Must(t, err)
		harness.Must(t, socket.Close())
		t.Cleanup(func() { file.Close() })
		files = append(files, file)
	}
	return func(cmd *exec.Cmd) { cmd.ExtraFiles = files }
}

func TestInheritedSocketsServeThroughReloadsAndUpgrades(t *testing.T) {
	t.Parallel()
	address, config := harness.FreeAddr(t), harness.Appf("fd/3 fdgram/4 {\necho\n}")
	harness.Must(t, harness.Validate(t, config)) // which has no such descriptors
	prepare := passSockets(t, address)
	early := harness.Dial(t, address)
	caddy := harness.StartUpgradable(t, config, prepare)
	expectEchoes(early)

	storms := []*harness.Storm{harness.StartStorm(t, 3, func() error { return harness.Visit(address, nil, "a", "a") })}
	caddy.Reload(harness.Appf("")) // the clients wait
	caddy.Reload(config)
	for range 2 {
		caddy.Upgrade(storms)
		harness.DialUDP(t, address).AskUntil("a", "a")
	}
	expectEchoes(early)
}

func TestMistakesWithInheritedSocketsAreExplained(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf(""), passSockets(t, address))
	for listen, want := range map[string]string{
		"fd/4":       "write fdgram/4",
		"fdgram/3":   "write fd/3",
		"fd/1":       "neither a UDP socket nor one that listens",
		"fd/6":       "not started with a descriptor 6",
		"fd/web":     "write for example fd/3",
		"fd/3 fd/03": "is also used by",
	} {
		harness.ExpectError(t, caddy.TryReload(harness.Appf("%s {\necho\n}", listen)), want)
	}

	caddy.Reload(harness.Appf("fd/3 {\nproxy %s\n}", address))
	harness.Dial(t, address).ExpectClosed()
	caddy.WaitLog("that is the socket that the connection came in on")
}
