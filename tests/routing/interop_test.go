//go:build linux && interop

package routing_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A switchboard tells which of its matchers takes a real client. No upstream answers.
type switchboard struct {
	t      *testing.T
	routes string
	taken  chan string
}

func newSwitchboard(t *testing.T, matchers ...string) *switchboard {
	s := &switchboard{t: t, routes: harness.Patient, taken: make(chan string, 100)}
	for i, matcher := range append(matchers, "remote_ip 127.0.0.1") {
		upstream := harness.Listen(t, func(conn net.Conn) {
			if n, _ := conn.Read(make([]byte, 1)); n > 0 { // the proxy's probes send nothing
				s.taken <- matcher
			}
			io.Copy(io.Discard, conn)
		})
		s.routes += fmt.Sprintf("@%d %s\nroute @%[1]d {\nproxy %[3]s\n}\n", i, matcher, upstream.Addr)
	}
	return s
}

func (s *switchboard) expect(matcher string, client *exec.Cmd) {
	s.t.Helper()
	harness.Must(s.t, client.Start())
	got := harness.Receive(s.t, "a connection from "+client.Path, s.taken)
	client.Process.Kill()
	client.Wait()
	if got != matcher {
		s.t.Errorf("%v was taken by %q, want %q", client.Args, got, matcher)
	}
}

func TestCurlIsKnownAsSOCKS4AndSOCKS5(t *testing.T) {
	t.Parallel()
	const address, name, open, password = "socks4 {\ncommands CONNECT\nnetworks 127.0.0.0/8\nports 8080\n}", "socks4", "socks5 auth_methods 0 1", "socks5 auth_methods 0 1 2"
	s := newSwitchboard(t, address, name, open, password)
	server := harness.Serve(t, s.routes)
	for scheme, want := range map[string]string{"socks4://ann@": address, "socks4a://": name, "socks5h://": open, "socks5://ann:secret@": password} {
		s.expect(want, harness.Command(t, harness.Program(t, "curl", "curl"), "--noproxy", "", "--proxy", scheme+server.Addr, "http://localhost:8080/"))
	}
}

func TestPsqlIsRoutedByItsUserDatabaseAndName(t *testing.T) {
	t.Parallel()
	const inTLS, shop, report, others = "postgres {\ntls enabled\nuser ann\n}", "postgres user ann shop", `postgres client "Daily Report"`, "postgres tls disabled"
	s := newSwitchboard(t, inTLS, shop, report, others)
	server := harness.Serve(t, "@tls postgres tls enabled\nroute @tls {\npostgres_tls\n"+harness.TLSWithFiles(harness.NewCA(t).Issue(), "")+"\n}\n"+s.routes)
	for options, want := range map[string]string{
		"sslmode=require user=ann dbname=shop":                     inTLS,
		"sslmode=disable user=ann dbname=shop":                     shop,
		"sslmode=require user=bob application_name='Daily Report'": report,
		"sslmode=disable user=ann":                                 others,
	} {
		s.expect(want, harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc",
			"host=127.0.0.1 gssencmode=disable port="+harness.Port(server.Addr)+" "+options))
	}
}

func TestFreeRDPIsRoutedByItsCookieTokenOrInfo(t *testing.T) {
	t.Parallel()
	const user, token, info, others = "rdp cookie_hash administrator", "rdp {\ncookie_ip 172.31.249.216\ncookie_port 3389\n}", "rdp custom_info_regexp pool1$", "rdp"
	s := newSwitchboard(t, user, token, info, others)
	server, display := harness.Serve(t, s.routes), startDisplay(t)
	for option, want := range map[string]string{
		"/u:Administrator": user,
		"/u:bob":           others,
		"/load-balance-info:Cookie: msts=3640205228.15629.0000":        token,
		"/load-balance-info:tsv://MS Terminal Services Plugin.1.pool1": info,
	} {
		client := harness.Command(t, harness.Program(t, "xfreerdp", "freerdp2-x11"), "/v:"+server.Addr, "/u:ann", "/p:secret", option)
		client.Env = []string{"HOME=" + t.TempDir(), "DISPLAY=" + display}
		s.expect(want, client)
	}
}

// startDisplay starts an X server, without which xfreerdp does not connect.
func startDisplay(t *testing.T) string {
	server := harness.Command(t, harness.Program(t, "Xvfb", "xvfb"), "-displayfd", "1", "-nolisten", "tcp", "-noreset")
	output, err := server.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, server.Start())
	t.Cleanup(func() {
		server.Process.Signal(os.Interrupt)
		server.Wait()
	})
	var number int
	_, err = fmt.Fscan(output, &number)
	harness.Must(t, err)
	return fmt.Sprint(":", number)
}

func TestOpenVPNIsKnownInEachMode(t *testing.T) {
	t.Parallel()
	s := newSwitchboard(t, "openvpn modes plain", "openvpn modes auth", "openvpn modes crypt", "openvpn modes crypt2")
	server, ca, dir := harness.Serve(t, s.routes), harness.NewCA(t), t.TempDir()
	cert := ca.Issue()
	openvpn := func(args string) *exec.Cmd {
		cmd := harness.Command(t, harness.Program(t, "openvpn", "openvpn"), strings.Fields(args)...)
		cmd.Dir = dir
		return cmd
	}
	for _, args := range []string{"--genkey secret shared", "--genkey tls-crypt-v2-server server", "--tls-crypt-v2 server --genkey tls-crypt-v2-client client"} {
		harness.Must(t, openvpn(args).Run())
	}
	for options, mode := range map[string]string{
		"": "plain", "--tls-auth shared 1": "auth", "--tls-auth shared --auth SHA256": "auth", "--tls-auth shared --auth SHA512": "auth",
		"--tls-crypt shared": "crypt", "--tls-crypt-v2 client": "crypt2",
	} {
		s.expect("openvpn modes "+mode, openvpn(fmt.Sprintf("--tls-client --dev null --remote 127.0.0.1 %s tcp-client --ca %s --cert %s --key %s %s",
			harness.Port(server.Addr), ca.File, cert.CertFile, cert.KeyFile, options)))
	}
}

func TestFail2banRecipeBansAndUnbans(t *testing.T) {
	t.Parallel()
	const heading, listPath = "Ban with fail2ban", "/etc/caddy/banned.txt"
	address, list, dir := harness.FreeAddr(t), harness.WriteFile(t, "banned.txt", ""), filepath.Dir(strings.TrimPrefix(harness.UnixAddr(t), "unix/"))
	harness.Start(t, harness.Recipe(t, heading, "caddyfile", ":5432 {", address+" {", listPath, list, "proxy 10.0.0.2:5432", sendTo(t, "served")))

	harness.Must(t, os.Mkdir(filepath.Join(dir, "action.d"), 0o700))
	for name, content := range map[string]string{
		"action.d/ioloop.conf": harness.Recipe(t, heading, "ini", listPath, list),
		"fail2ban.conf":        fmt.Sprintf("[Definition]\nsocket = %s/socket\npidfile = %[1]s/pid\nlogtarget = %[1]s/log\nloglevel = INFO\nsyslogsocket = auto\ndbfile = None\n", dir),
		"jail.conf":            "[db]\nenabled = true\nfilter =\nbackend = polling\naction = ioloop\n",
	} {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	fail2ban := func(args ...string) *exec.Cmd {
		return harness.Command(t, harness.Program(t, "fail2ban-client", "fail2ban"), append([]string{"-c", dir}, args...)...)
	}
	server := fail2ban("-f", "start")
	harness.Must(t, server.Start())
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	harness.Eventually(t, "the jail to have its action", func() bool {
		output, _ := fail2ban("get", "db", "actions").Output()
		return strings.Contains(string(output), "ioloop")
	})

	served := func() bool { return harness.Visit(address, nil, "", "served\n") == nil }
	if !served() {
		t.Fatal("a client is refused before any ban")
	}
	harness.Must(t, fail2ban("set", "db", "banip", "127.0.0.1", "127.0.0.11", "192.0.2.0/24").Run())
	harness.Eventually(t, "the ban", func() bool { return !served() })
	harness.Must(t, fail2ban("set", "db", "unbanip", "127.0.0.1", "192.0.2.0/24").Run())
	harness.Eventually(t, "the end of the ban", served)
	harness.Eventually(t, "only the other ban to be left", func() bool { return harness.ReadFile(t, list) == "127.0.0.11\n" })
}
