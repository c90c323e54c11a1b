package docs_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startExample runs Caddyfile.example on free ports, and returns what puts those in the place of the example's.
func startExample(t *testing.T) (*harness.Caddy, *strings.Replacer) {
	t.Helper()
	var pairs []string
	for _, port := range []string{"9000", "9001", "9002", "9080", "9443"} {
		pairs = append(pairs, port, strconv.Itoa(harness.FreePort(t)))
	}
	freePorts := strings.NewReplacer(pairs...)
	caddy := harness.Start(t, freePorts.Replace(harness.ReadFile(t, filepath.Join(harness.Root(), "Caddyfile.example"))))
	harness.Eventually(t, "the certificate", func() bool {
		return harness.Visit(freePorts.Replace("127.0.0.1:9443"), caddy.InternalClient("127.0.0.1"), "\n", "\n") == nil
	})
	return caddy, freePorts
}

func TestExampleServesWhatTheREADMESays(t *testing.T) {
	t.Parallel()
	caddy, freePorts := startExample(t)
	at := func(port string) string { return "127.0.0.1:" + freePorts.Replace(port) }

	harness.Must(t, harness.Visit(at("9000"), nil, "hello world", "dlrow olleh"))
	datagrams := harness.DialUDP(t, at("9000"))
	datagrams.Send("hello UDP")
	datagrams.Expect("PDU olleh")
	harness.Must(t, harness.Visit(at("9443"), caddy.InternalClient("localhost"), "hello TLS\nexit\n", "SLT olleh\ntixe\n"))
	harness.Must(t, harness.Visit(at("9001"), nil, "loop\nfetch\n", "200 12\nHello, loop!\n200 13\nHello, fetch!\n"))

	proxied := harness.Dial(t, at("9002"))
	proxied.Send("GET /proxy HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
	if got := proxied.ReceiveAll(); !strings.HasSuffix(got, "\r\n\r\nHello, proxy!") {
		t.Errorf("the proxy answered %q", got)
	}
}

func TestExampleKeepsToLoopbackAndLeavesTheTrustStoreAlone(t *testing.T) {
	t.Parallel()
	caddy, _ := startExample(t)
	var config struct {
		Apps map[string]struct {
			Servers map[string]struct{ Listen []string }
		}
	}
	caddy.GetJSON("/config/", &config)
	for _, app := range config.Apps {
		for _, server := range app.Servers {
			for _, address := range server.Listen {
				if !strings.HasPrefix(strings.TrimPrefix(address, "udp/"), "127.0.0.1:") {
					t.Errorf("the example listens on %s", address)
				}
			}
		}
	}
	caddy.WaitLog("trust store installation disabled")
	if entries := caddy.Logs("installing root certificate"); len(entries) > 0 {
		t.Error(entries)
	}
}
