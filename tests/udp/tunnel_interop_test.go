//go:build linux && interop

package udp_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A host runs commands in namespaces of its own.
type host struct {
	t   *testing.T
	pid string
}

// newHost has its own /run, where tunnels keep their control sockets, and whatever else the flags of unshare say.
func newHost(t *testing.T, flags ...string) host {
	holder := harness.Command(t, "unshare", append(flags, "--mount", "sh", "-c", "mount -t tmpfs none /run && echo && exec sleep 600")...)
	ready, err := holder.StdoutPipe()
	harness.Must(t, cmp.Or(err, holder.Start()))
	_, err = bufio.NewReader(ready).ReadString('\n')
	harness.Must(t, err)
	return host{t, fmt.Sprint(holder.Process.Pid)}
}

func (h host) command(line string) *exec.Cmd {
	return harness.Command(h.t, "nsenter", append([]string{"--target", h.pid, "--net", "--mount"}, strings.Fields(line)...)...)
}

func (h host) run(lines ...string) {
	h.t.Helper()
	for _, line := range lines {
		outputOf(h.t, h.command(line))
	}
}

// testTunnel has a client in another namespace reach 10.8.0.1 through a tunnel, whose port 443 Caddy passes to upstream.
func testTunnel(t *testing.T, matcher, upstream string, start func(client, server host)) {
	harness.InOwnNetwork(t, func() {
		client, server := newHost(t, "--net"), newHost(t)
		ip(t, "link add near type veth peer name far netns "+client.pid, "addr add 10.7.0.1/24 dev near", "link set near up")
		client.run("ip addr add 10.7.0.2/24 dev far", "ip link set far up")
		config := func(loops int) string {
			return harness.Appf("loops %d\nudp/:443 {\n@tunnel %s\nroute @tunnel {\nproxy %s\n}\n}", loops, matcher, upstream)
		}
		caddy := harness.StartUpgradable(t, config(2), nil)
		start(client, server)
		harness.ListenOn(t, ":7000", nil, harness.Echo)
		connect := harness.Binary(t) + " ioloop dial --timeout 2s 10.8.0.1:7000"
		harness.Eventually(t, "the tunnel", func() bool { return client.command(connect).Run() == nil })
		sessions := caddy.Metric("connections_total")

		dial := client.command(connect)
		input, inputErr := dial.StdinPipe()
		output, outputErr := dial.StdoutPipe()
		harness.Must(t, cmp.Or(inputErr, outputErr, dial.Start()))
		for round, loops := range []int{4, 1, 3} {
			sent := strings.Repeat(fmt.Sprint("round ", round, " "), 400_000)
			go io.WriteString(input, sent)
			echoed := make(chan string, 1)
			go func() {
				got, _ := io.ReadAll(io.LimitReader(output, int64(len(sent))))
				echoed <- string(got)
			}()
			caddy.Reload(config(loops))
			caddy.Upgrade(nil)
			if harness.Receive(t, "the echo", echoed) != sent {
				t.Fatalf("round %d came back changed", round)
			}
		}
		expectEqual(t, "the number of sessions", caddy.Metric("connections_total"), sessions)
		if carried := caddy.Metric("bytes_total"); carried < 2*3*3_200_000 {
			t.Errorf("only %v bytes went through Caddy", carried)
		}
	})
}

func TestWireGuardGoKeepsItsTunnelThroughReloadsAndUpgrades(t *testing.T) {
	testTunnel(t, "wireguard", "127.0.0.1:51820", func(client, server host) { startWireGuard(t, client, server) })
}

// startWireGuard joins a client, which sends to 10.7.0.1:443, to a server that listens on port 51820.
func startWireGuard(t *testing.T, client, server host) {
	wireguard, wg := harness.Program(t, "wireguard-go", "wireguard-go"), harness.Program(t, "wg", "wireguard-tools")
	newKey := func() (file, public string) {
		private := outputOf(t, harness.Command(t, wg, "genkey"))
		derive := harness.Command(t, wg, "pubkey")
		derive.Stdin = strings.NewReader(private)
		return harness.WriteFile(t, "key", private), outputOf(t, derive)
	}
	up := func(h host, address, settings string) {
		runUntilTheEnd(t, h.command(wireguard+" --foreground wg0"))
		harness.Eventually(t, "wireguard-go", func() bool { return h.command(wg+" set wg0 "+settings).Run() == nil })
		h.run("ip addr add "+address+"/24 dev wg0", "ip link set wg0 up")
	}
	clientKey, clientPublic := newKey()
	serverKey, serverPublic := newKey()
	up(server, "10.8.0.1", "listen-port 51820 private-key "+serverKey+" peer "+clientPublic+" allowed-ips 10.8.0.2/32")
	up(client, "10.8.0.2", "private-key "+clientKey+" peer "+serverPublic+" allowed-ips 10.8.0.1/32 endpoint 10.7.0.1:443")
}

func TestOpenVPNKeepsItsTunnelThroughReloadsAndUpgrades(t *testing.T) {
	openvpn := harness.Program(t, "openvpn", "openvpn")
	testTunnel(t, "openvpn", "127.0.0.1:1194", func(client, server host) {
		ca := harness.NewCA(t)
		cert := ca.Issue()
		common := fmt.Sprintf("%s --dev tun --disable-dco --ca %s --cert %s --key %s ", openvpn, ca.File, cert.CertFile, cert.KeyFile)
		runUntilTheEnd(t, server.command(common+"--tls-server --dh none --local 127.0.0.1 --lport 1194 --ifconfig 10.8.0.1 10.8.0.2"))
		runUntilTheEnd(t, client.command(common+"--tls-client --nobind --remote 10.7.0.1 443 --ifconfig 10.8.0.2 10.8.0.1"))
	})
}
