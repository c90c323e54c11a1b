//go:build linux && interop

package proxy_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// Each of these starts a proxy on loopback, and returns its URL with the right login and, if it takes one, with a wrong one.

func startTinyproxy(t *testing.T) (right, wrong string) {
	address := harness.FreeAddr(t)
	config := harness.WriteFile(t, "tinyproxy.conf", "Listen 127.0.0.1\nPort "+harness.Port(address)+"\nTimeout 60\nBasicAuth alice secret\n")
	startDaemon(t, harness.Command(t, harness.Program(t, "tinyproxy", "tinyproxy-bin"), "-d", "-c", config), "Accepting connections")
	return "http://alice:secret@" + address, "http://alice:wrong@" + address
}

func startMicrosocks(t *testing.T) (right, wrong string) {
	address := harness.FreeAddr(t)
	startDaemon(t, harness.Command(t, harness.Program(t, "microsocks", "microsocks"), "-i", "127.0.0.1", "-p", harness.Port(address), "-u", "alice", "-P", "secret"), "")
	awaitListener(t, address)
	return "socks5://alice:secret@" + address, "socks5://alice:wrong@" + address
}

func startSSHTunnel(t *testing.T) (right, wrong string) {
	sshd, sshTo := startSSHD(t)
	address, ssh := harness.FreeAddr(t), sshTo(sshd, "true")
	ssh.Args = append([]string{ssh.Args[0], "-N", "-D", address}, ssh.Args[1:]...)
	startDaemon(t, ssh, "")
	awaitListener(t, address)
	return "socks5://" + address, ""
}

func awaitListener(t *testing.T, address string) {
	harness.Eventually(t, "a listener at "+address, func() bool { return len(harness.ListeningSockets(t, address)) > 0 })
}

func TestClientsAndChecksGoThroughRealSOCKS5AndCONNECTProxies(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, string){
		"tinyproxy": startTinyproxy, "microsocks": startMicrosocks, "ssh": startSSHTunnel,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			right, wrong := start(t)
			ca := harness.NewCA(t)
			plain := harness.Listen(t, harness.Greet("hi")).Addr
			secure := harness.Listen(t, afterPROXYHeader(ca.Server(), func(conn net.Conn, _ string) { harness.Greet("hi")(conn) })).Addr
			for _, proxy := range []string{
				proxyWith(upstreamWith(plain, "via "+right), "health_expect hi"),
				proxyWith(upstreamWith("localhost:"+harness.Port(secure), "via "+right, "tls_trust_pool file "+ca.File), "proxy_protocol v2", "health_expect hi"),
			} {
				client := expectGreeting(t, harness.Serve(t, proxy).Addr, "hi")
				text := fmt.Sprintf("%030000d", 1)
				harness.Must(t, harness.Exchange(client, text, text))
			}

			// ssh gives no code for a server that refuses. It only closes.
			dead := harness.FreeAddr(t)
			server := harness.Serve(t, proxyWith(upstreamWith(dead, "via "+right), upstreamWith(plain, "via "+right), "lb_policy first"))
			expectGreeting(t, server.Addr, "hi")
			server.WaitLog("upstream "+dead+" is failing", "CONNECT")
			if wrong != "" {
				server.Reload(server.Config(proxyWith(upstreamWith(plain, "via "+wrong), "health_interval 1h")))
				server.WaitLog("upstream "+plain+" is down", "via")
			}
		})
	}
}
