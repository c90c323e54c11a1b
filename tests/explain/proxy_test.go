//go:build linux

package explain_test

import (
	"bytes"
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestProxyCommandServesTCPAndUDPWithNoConfigAndSavesNone(t *testing.T) {
	t.Parallel()
	from, first, second := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	var upstreams []*harness.Upstream
	for _, address := range []string{first, second} {
		upstreams = append(upstreams, harness.ListenOn(t, address, nil, harness.Echo))
		harness.EchoUDP(t, address, "")
	}
	home := t.TempDir()
	cmd := harness.Command(t, harness.Binary(t), "ioloop", "proxy", "--from", from, "udp/"+from, "--to", first, second, "--log")
	var log bytes.Buffer
	cmd.Env, cmd.Stderr = []string{"HOME=" + home, "GORACE=atexit_sleep_ms=0"}, &log
	harness.Must(t, cmd.Start())

	harness.Eventually(t, "both upstreams to have clients", func() bool {
		return harness.Visit(from, nil, "hi", "hi") == nil && upstreams[0].Accepted() > 0 && upstreams[1].Accepted() > 0
	})
	harness.DialUDP(t, from).AskUntil("hi", "hi")
	harness.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	harness.Must(t, cmd.Wait())
	if !strings.Contains(log.String(), "ioloop.log.access") || !strings.Contains(log.String(), "admin endpoint disabled") {
		t.Errorf("its log is:\n%s", &log)
	}
	if _, err := os.Stat(filepath.Join(home, ".config", "caddy", "autosave.json")); err == nil {
		t.Error("it has replaced the config that caddy run --resume loads")
	}
}

func TestProxyCommandSaysWhatIsWrongWithItsFlags(t *testing.T) {
	t.Parallel()
	from := harness.FreeAddr(t)
	for flags, want := range map[string]string{
		"--from " + from:                    "needs both --from and --to",
		"--from " + from + " --to db":       `"db" has no port`,
		"db:1 --from " + from + " --to a:1": "follows neither --from nor --to",
		"--from 9000 --to 127.0.0.1:9001":   "write for example :9000",
	} {
		_, err := harness.Run(t, append([]string{"ioloop", "proxy"}, strings.Fields(flags)...)...)
		harness.ExpectError(t, err, want)
	}
}

func TestProxyCommandEndsTLSWithACertificateThatCaddyObtains(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		from, upstream := harness.FreeAddr(t), harness.Listen(t, harness.Echo)
		cmd := harness.Command(t, harness.Binary(t), "ioloop", "proxy", "--from", from, "--to", upstream.Addr, "--tls", "db.localhost")
		cmd.Env = []string{"HOME=" + t.TempDir()} // with no PATH, it cannot change a trust store
		harness.Must(t, cmd.Start())
		defer cmd.Wait()
		defer cmd.Process.Kill()
		config := &tls.Config{ServerName: "db.localhost", InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			return state.PeerCertificates[0].VerifyHostname("db.localhost")
		}}
		harness.Eventually(t, "an answer over TLS", func() bool { return harness.Visit(from, config, "hi", "hi") == nil })
	})
}
