//go:build interop

package proxy_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// outputOf runs a client to its end.
func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	done := make(chan error, 1)
	go func() { done <- cmd.Run() }()
	if err := harness.Receive(t, cmd.Path+" to end", done); err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Path, err, &stderr)
	}
	return stdout.String()
}

// startDaemon starts a server, and returns when its output says ready. The result stops it and waits.
func startDaemon(t *testing.T, cmd *exec.Cmd, ready string) (stop func()) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	harness.Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	harness.Must(t, cmd.Start())
	stop = func() {
		cmd.Process.Signal(syscall.SIGINT)
		cmd.Wait()
	}
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Logf("%s said:\n%s", cmd.Path, harness.ReadFile(t, log.Name()))
		}
	})
	harness.Eventually(t, cmd.Path+" to start", func() bool { return strings.Contains(harness.ReadFile(t, log.Name()), ready) })
	return stop
}

func expectOutput(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %d bytes, %.200q; want %d, %.200q", len(got), got, len(want), want)
	}
}

func TestCurlSpeaksHTTP2ThroughTheProxy(t *testing.T) {
	t.Parallel()
	ca, body := harness.NewCA(t), strings.Repeat("0123456789", 500_000)
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto, body) }))
	web.TLS, web.EnableHTTP2 = ca.Server(), true
	web.StartTLS()
	t.Cleanup(web.Close)
	cert, upstream := ca.Issue(), web.Listener.Addr().String()

	for name, content := range map[string]string{
		"passed through": "@web tls alpn h2\nroute @web {\nproxy " + upstream + "\n}",
		"encrypted again": fmt.Sprintf("tls %s %s {\nconnection_policy {\nalpn h2\n}\n}\n", cert.CertFile, cert.KeyFile) +
			proxyWith(upstreamWith(upstream, "tls_trust_pool file "+ca.File)),
	} {
		t.Run(name, func(t *testing.T) {
			url := "https://" + harness.Serve(t, content).Addr
			curl := harness.Command(t, harness.Program(t, "curl", "curl"), "-q", "-sS", "--noproxy", "*", "--http2", "--cacert", ca.File, url)
			expectOutput(t, outputOf(t, curl), "HTTP/2.0"+body)
		})
	}
}

// startSSHD returns the address of a server, and a way to run a command there through another address.
func startSSHD(t *testing.T) (address string, sshTo func(through, command string) *exec.Cmd) {
	dir, address := t.TempDir(), harness.FreeAddr(t)
	newKey := func(name string) string {
		path := filepath.Join(dir, name)
		outputOf(t, harness.Command(t, harness.Program(t, "ssh-keygen", "openssh-client"), "-q", "-t", "ed25519", "-N", "", "-f", path))
		return path
	}
	hostKey, userKey := newKey("host"), newKey("user")
	if os.Getuid() == 0 {
		harness.Must(t, os.MkdirAll("/run/sshd", 0o755)) // which sshd demands of root, and its service would make
	}
	config := harness.WriteFile(t, "sshd_config", fmt.Sprintf(
		"ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %s.pub\nAuthenticationMethods publickey\nStrictModes no\nPidFile none\n", address, hostKey, userKey))
	startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/sshd", "openssh-server"), "-D", "-e", "-f", config), "Server listening")

	known := harness.WriteFile(t, "known_hosts", "* "+harness.ReadFile(t, hostKey+".pub"))
	return address, func(through, command string) *exec.Cmd {
		return harness.Command(t, harness.Program(t, "ssh", "openssh-client"), "-F", "none", "-i", userKey, "-p", harness.Port(through),
			"-o", "BatchMode=yes", "-o", "IdentityAgent=none", "-o", "UserKnownHostsFile="+known, "127.0.0.1", command)
	}
}

func TestSSHReachesSSHDThroughTheProxy(t *testing.T) {
	t.Parallel()
	address, sshTo := startSSHD(t)
	server := harness.Serve(t, "matching_timeout 1m\n@ssh ssh\nroute @ssh {\nproxy "+address+"\n}")
	ssh := sshTo(server.Addr, "sha256sum")
	upload := bytes.Repeat([]byte("0123456789"), 500_000)
	ssh.Stdin = bytes.NewReader(upload)
	expectOutput(t, outputOf(t, ssh), fmt.Sprintf("%x  -\n", sha256.Sum256(upload)))
}

// startPostgres returns the address of a server that trusts the user "test" on connections of a type of pg_hba.conf.
func startPostgres(t *testing.T, cert harness.Cert, connectionType string) string {
	programs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(programs) == 0 {
		t.Fatal("this test needs PostgreSQL: apt-get install postgresql")
	}
	dir, err := os.MkdirTemp("", "postgres") // t.TempDir's parent admits no other user
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	files := []string{dir, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	harness.Must(t, os.WriteFile(files[1], []byte(harness.ReadFile(t, cert.CertFile)), 0o600))
	harness.Must(t, os.WriteFile(files[2], []byte(harness.ReadFile(t, cert.KeyFile)), 0o600))

	var unprivileged *syscall.Credential
	if os.Getuid() == 0 { // as whom PostgreSQL refuses to run
		nobody, err := user.Lookup("nobody")
		harness.Must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		unprivileged = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		for _, file := range files {
			harness.Must(t, os.Chown(file, uid, gid))
		}
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := harness.Command(t, filepath.Join(programs[0], program), append(args, "-D", "data")...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr.Credential = dir, []string{"LC_ALL=C"}, unprivileged
		return cmd
	}
	address := harness.FreeAddr(t)
	outputOf(t, command("initdb", "--no-sync", "--auth=trust", "--username=test"))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "data", "pg_hba.conf"), []byte(connectionType+" all test 127.0.0.1/32 trust\n"), 0))
	startDaemon(t, command("postgres", "-h", "127.0.0.1", "-p", harness.Port(address), "-k", "", "-F", "-l",
		"--ssl_cert_file="+files[1], "--ssl_key_file="+files[2]), "ready to accept connections")
	return address
}

func TestPsqlRequiresTLSThroughTheProxy(t *testing.T) {
	t.Parallel()
	cert := harness.NewCA(t).Issue()
	upstream := startPostgres(t, cert, "host")
	for encryptedAtServer, content := range map[string]string{
		"t": "matching_timeout 1m\n@pg postgres\nroute @pg {\nproxy " + upstream + "\n}",
		"f": fmt.Sprintf("postgres_tls\ntls %s %s\nproxy %s", cert.CertFile, cert.KeyFile, upstream),
	} {
		psql := harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--no-align", "--tuples-only",
			"--command", "select ssl, repeat('x', 2000000) from pg_stat_ssl where pid = pg_backend_pid()",
			"host=127.0.0.1 user=test dbname=postgres sslmode=require gssencmode=disable port="+harness.Port(harness.Serve(t, content).Addr))
		expectOutput(t, outputOf(t, psql), encryptedAtServer+"|"+strings.Repeat("x", 2_000_000)+"\n")
	}
}

func TestRedisClientsWorkThroughTheProxyAndFailOver(t *testing.T) {
	t.Parallel()
	startRedis := func() (address string, stop func()) {
		address = harness.FreeAddr(t)
		return address, startDaemon(t, harness.Command(t, harness.Program(t, "redis-server", "redis-server"),
			"--bind", "127.0.0.1", "--port", harness.Port(address), "--save", "", "--dir", t.TempDir()), "Ready to accept connections")
	}
	primary, stopPrimary := startRedis()
	spare, _ := startRedis()
	server := harness.Serve(t, proxyWith(upstreamWith(primary), upstreamWith(spare),
		"lb_policy first", `health_send "PING\r\n"`, `health_expect ^\+PONG`, "health_interval 50ms", "health_timeout 1m"))
	run := func(program string, args ...string) string {
		args = append([]string{"-h", "127.0.0.1", "-p", harness.Port(server.Addr)}, args...)
		return outputOf(t, harness.Command(t, harness.Program(t, program, "redis-tools"), args...))
	}

	run("redis-benchmark", "-q", "-c", "20", "-n", "8000", "-P", "8", "incr", "pipelined")
	run("redis-benchmark", "-q", "-c", "1", "-n", "300", "-k", "0", "incr", "reconnected")
	expectOutput(t, run("redis-cli", "mget", "pipelined", "reconnected"), "8000\n300\n")

	stopPrimary()
	expectOutput(t, run("redis-cli", "incr", "pipelined"), "1\n")
	server.WaitLog("upstream " + primary + " is down")
}

// startHAProxy runs one listen section, whose bind line has the given options.
func startHAProxy(t *testing.T, bindOptions, rest string) (address string) {
	address = harness.FreeAddr(t)
	config := harness.WriteFile(t, "haproxy.cfg", fmt.Sprintf(
		"global\nnbthread 1\nmaxconn 50\ndefaults\ntimeout connect 1m\ntimeout client 1m\ntimeout server 1m\nlisten only\nbind %s %s\n%s\n", address, bindOptions, rest))
	startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/haproxy", "haproxy"), "-db", "-V", "-f", config), "as the polling mechanism")
	harness.Eventually(t, "HAProxy to listen", func() bool { return harness.Visit(address, nil, "", "") == nil })
	return address
}

func TestHAProxyUnderstandsOurPROXYHeaders(t *testing.T) {
	t.Parallel()
	haproxy := startHAProxy(t, "accept-proxy", "mode http\n"+
		`http-request return status 200 content-type text/plain lf-string "<%[src]:%[src_port] %[dst]:%[dst_port] %[fc_pp_authority]>"`)
	for version, name := range map[string]string{"v1": "", "v2": "localhost"} {
		content := proxyWith(upstreamWith(haproxy), "proxy_protocol "+version)
		client := harness.TLS.Serve(t, content).Dial()
		client.Send("GET / HTTP/1.0\r\n\r\n")
		_, body, _ := strings.Cut(client.ReceiveAll(), "\r\n\r\n")
		expectOutput(t, body, fmt.Sprintf("<%s %s %s>", client.LocalAddr(), client.RemoteAddr(), name))

		expectVerdict(t, haproxy, "", "health_uri /\nproxy_protocol "+version, "1") // a header with no address
	}
}

func TestHAProxysPROXYHeadersArePassedOn(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, afterPROXYHeader(nil, greetWithAnnounced))
	for _, sent := range []string{"send-proxy", "send-proxy-v2"} {
		server := harness.Serve(t, "proxy_protocol\n"+proxyWith(upstreamWith(upstream.Addr), "proxy_protocol v2"))
		client := harness.Dial(t, startHAProxy(t, "", "server ioloop "+server.Addr+" "+sent))
		client.Expect(fmt.Sprint("v2 ", client.LocalAddr(), " ", client.RemoteAddr(), "\n"))
		harness.Must(t, harness.Transfer(client, 1<<20, 1))
	}
}
