//go:build linux

package upgrade_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const sshGreeting = "SSH-2.0-x\r\n"

// A rig has every kind of address that an upgrade passes on.
type rig struct {
	*harness.Upgradable
	t                                       *testing.T
	plain, secure, unix, shared, siteOnUnix string
	client                                  *tls.Config
	config                                  string
}

func startRig(t *testing.T, prepare func(*exec.Cmd)) *rig {
	t.Helper()
	ca := harness.NewCA(t)
	cert, upstream := ca.Issue("site.test"), harness.Listen(t, harness.Echo)
	r := &rig{
		t: t, plain: harness.FreeAddr(t), secure: harness.FreeAddr(t), unix: harness.UnixAddr(t),
		shared: harness.FreeAddr(t), siteOnUnix: harness.UnixAddr(t), client: ca.Client("site.test"),
	}
	r.config = fmt.Sprintf(`{
		auto_https disable_redirects
		ioloop {
			%[1]s udp/%[1]s %[2]s {
				echo
			}
			%[3]s {
				tls %[4]s %[5]s
				proxy %[6]s
			}
		}
		servers %[7]s {
			listener_wrappers {
				ioloop {
					matching_timeout 10m
					@ssh ssh
					route @ssh {
						proxy %[6]s
					}
				}
				tls
			}
		}
	}
	https://site.test:%[8]s {
		bind 127.0.0.1
		tls %[4]s %[5]s
		respond ok
	}
	http:// {
		bind %[9]s
		respond ok
	}`, r.plain, r.unix, r.secure, cert.CertFile, cert.KeyFile, upstream.Addr, r.shared, harness.Port(r.shared), r.siteOnUnix)
	r.Upgradable = harness.StartUpgradable(t, r.config, prepare)
	return r
}

const request = "GET / HTTP/1.0\r\nHost: site.test\r\n\r\n"

func visitSite(address string, config *tls.Config) error {
	return harness.Visit(address, config, request, "HTTP/1.0 200 OK")
}

func (r *rig) storms() (storms []*harness.Storm) {
	for name, visit := range map[string]func() error{
		"plain":  func() error { return harness.Visit(r.plain, nil, "a", "a") },
		"unix":   func() error { return harness.Visit(r.unix, nil, "a", "a") },
		"tls":    func() error { return harness.Visit(r.secure, r.client, "a", "a") },
		"routed": func() error { return harness.Visit(r.shared, nil, sshGreeting, sshGreeting) },
		"site":   func() error { return visitSite(r.shared, r.client) },
	} {
		storms = append(storms, harness.StartStorm(r.t, 2, func() error {
			if err := visit(); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		}))
	}
	return storms
}

// openSessions returns a connection to each address that ioloop serves.
func (r *rig) openSessions() []*harness.Conn {
	sessions := []*harness.Conn{
		harness.Dial(r.t, r.plain), harness.Dial(r.t, r.unix), harness.DialTLS(r.t, r.secure, r.client), harness.Dial(r.t, r.shared),
	}
	expectEchoes(sessions...)
	return sessions
}

func expectEchoes(sessions ...*harness.Conn) {
	for _, session := range sessions {
		session.Send(sshGreeting)
		session.Expect(sshGreeting)
	}
}

func (r *rig) expectServing() {
	r.t.Helper()
	harness.Must(r.t, visitSite(r.siteOnUnix, nil))
	harness.Must(r.t, visitSite(r.shared, r.client))
	harness.DialUDP(r.t, r.plain).AskUntil("a", "a")
}

type oldProcess struct{ PID, Connections int }

func awaitOldProcesses(t *testing.T, caddy *harness.Upgradable, want ...oldProcess) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("status to list the old processes ", want), func() bool {
		var status struct {
			Old []oldProcess `json:"old_processes"`
		}
		caddy.GetJSON("/ioloop/status", &status)
		return fmt.Sprint(status.Old) == fmt.Sprint(want)
	})
}

func TestTwoUpgradesUnderAStormLoseNoClientAndEachOldProcessEndsWithItsConnections(t *testing.T) {
	t.Parallel()
	r := startRig(t, nil)
	storms, first := r.storms(), r.openSessions()
	firstPID := r.Upgrade(storms)
	r.expectServing()
	second := r.openSessions()
	r.Reload(r.config)
	secondPID := r.Upgrade(storms)
	r.expectServing()

	awaitOldProcesses(t, r.Upgradable, oldProcess{firstPID, 4}, oldProcess{secondPID, 4})
	harness.ExpectLines(t, r.Operate("status"), "^OLD PROCESS", fmt.Sprintf(`^%d .* 4 `, firstPID))
	for pid, sessions := range map[int][]*harness.Conn{firstPID: first, secondPID: second} {
		expectEchoes(sessions...)
		for _, session := range sessions {
			session.Close()
		}
		r.AwaitRetired(pid)
		for _, storm := range storms {
			storm.Await(20)
		}
	}
	awaitOldProcesses(t, r.Upgradable)
	r.Reload(r.config)
	r.expectServing()
	for _, storm := range storms {
		storm.Await(20)
		storm.Stop()
	}

	harness.Must(t, syscall.Kill(r.PID, syscall.SIGTERM))
	r.Wait() // for the first one's status, and the last one's end
	if left, _ := filepath.Glob(strings.TrimPrefix(r.unix, "unix/") + "*"); len(left) > 0 {
		t.Errorf("the last process left %q", left)
	}
}

func TestUpgradeToABinaryThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	pidFile := harness.WriteFile(t, "pid", "")
	r := startRig(t, func(cmd *exec.Cmd) { cmd.Args = append(cmd.Args, "--pidfile", pidFile) })
	storms, sessions, config := r.storms(), r.openSessions(), r.Get("/config/")

	const ifValidating = `[ "$1" = validate ] && `
	for script, want := range map[string]string{
		"echo 'cannot load libfoo' >&2; exit 127":         "cannot load libfoo (exit status 127)",
		`printf 'panic: oh\n\nmain.main()\n' >&2; exit 2`: "panic: oh (exit status 2)",
		// To a binary that lacks a module, that module's name is unknown.
		`/bin/sed 's/"echo"/"absent"/' | "$caddy" "$@"`: "unknown handler",
		ifValidating + "exit 0; kill -KILL $$":          "it ended before it was serving",
		ifValidating + "exit 0; exec /bin/sleep 60":     "it was not serving after 3s",
	} {
		r.Install(script)
		timeout := "1m"
		if strings.Contains(script, "sleep") {
			timeout = "3s"
		}
		harness.ExpectError(t, r.TryUpgrade(storms, "--timeout", timeout), want, "nothing has changed")
	}
	expectEchoes(sessions...)
	r.expectServing()
	if r.Get("/config/") != config || harness.ReadFile(t, pidFile) != fmt.Sprintln(r.PID) {
		t.Errorf("the config or the pid file has changed")
	}
	r.Reload(r.config)
	r.Install(`exec "$caddy" "$@"`)
	r.Upgrade(storms)
}

func TestNewProcessThatFailsAfterBindingLeavesTheUnixSocketsAsTheyWere(t *testing.T) {
	t.Parallel()
	own, site := harness.UnixAddr(t), harness.UnixAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("%s {\necho\n}", own)+
		fmt.Sprintf("http:// {\nbind %s %s{env.SUFFIX}\nrespond ok\n}", site, harness.UnixAddr(t)),
		func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "SUFFIX=2") })
	caddy.Install(`SUFFIX=/absent/socket exec "$caddy" "$@"`) // validate binds nothing, and so does not find this out
	harness.ExpectError(t, caddy.TryUpgrade(nil), "no such file or directory", "nothing has changed")
	harness.Must(t, harness.Visit(own, nil, "a", "a"))
	harness.Must(t, visitSite(site, nil))
	awaitOldProcesses(t, caddy) // through the admin socket
}

func TestChangesAreRefusedWhileAnUpgradeIsUnderWay(t *testing.T) {
	t.Parallel()
	config, gate := harness.Appf("%s {\necho\n}", harness.FreeAddr(t)), filepath.Join(t.TempDir(), "gate")
	harness.Must(t, syscall.Mkfifo(gate, 0o600))
	caddy := harness.StartUpgradable(t, config, nil)
	caddy.Install(`[ "$1" = validate ] && read -r _ <'` + gate + `'; exec "$caddy" "$@"`)
	upgrade := caddy.Command("ioloop", "upgrade")
	var printed strings.Builder
	upgrade.Stdout = &printed
	harness.Must(t, upgrade.Start())
	var opened *os.File
	harness.Eventually(t, "the new binary to run", func() bool {
		opened, _ = os.OpenFile(gate, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return opened != nil
	})
	harness.ExpectError(t, caddy.TryReload(config), "an upgrade is under way")
	for _, args := range [][]string{{"ioloop", "ban", "192.0.2.1"}, {"ioloop", "upgrade"}} {
		_, err := caddy.Run(args...)
		harness.ExpectError(t, err, "an upgrade is under way")
	}
	harness.Must(t, opened.Close())
	harness.Must(t, upgrade.Wait())
	harness.ExpectLines(t, printed.String(), `^Process \d+ now serves`, fmt.Sprintf("^The old process %d has 0 connections", caddy.PID))
}

func TestNewProcessHasTheRunningConfigItsBansAndItsDrainsAndTheOldOneKeepsItsLog(t *testing.T) {
	t.Parallel()
	address, log, pidFile := harness.FreeAddr(t), harness.WriteFile(t, "access.log", ""), harness.WriteFile(t, "pid", "")
	drained, ready := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	caddy := harness.StartUpgradable(t, harness.Appf(""), func(cmd *exec.Cmd) { cmd.Args = append(cmd.Args, "--pidfile="+pidFile) })
	caddy.Reload(harness.WithGlobalOptions("log access {\ninclude ioloop.log.access\noutput file "+log+"\n}",
		harness.Appf("%s {\nlog\nproxy_protocol\nproxy %s %s {\nlb_policy first\n}\n}", address, drained.Addr, ready.Addr)))
	caddy.Operate("drain", drained.Addr)
	caddy.Operate("ban", "192.0.2.1", "--for", "1h")
	from := func(ip string) *harness.Conn {
		client := harness.Dial(t, address)
		client.Send(harness.ProxyHeaderFrom(ip))
		return client
	}
	before, config := from("192.0.2.2"), caddy.Get("/config/")
	expectEchoes(before)

	old := caddy.Upgrade(nil)
	from("192.0.2.1").ExpectReset()
	if expectEchoes(from("192.0.2.3")); drained.Accepted() > 0 {
		t.Error("the drained upstream got a client")
	}
	harness.ExpectLines(t, caddy.Operate("bans"), `^192.0.2.1 .* (59m|1h)`)

	caddy.Operate("ban", "192.0.2.2") // which reaches the old process too
	before.ExpectReset()
	caddy.AwaitRetired(old)
	harness.ExpectLines(t, harness.ReadFile(t, log), `"remote_ip":"192.0.2.2".*"cause":"banned"`)
	saved := harness.ReadFile(t, filepath.Join(caddy.Home, ".config/caddy/autosave.json"))
	if caddy.Get("/config/") != config || saved != strings.TrimSpace(config) {
		t.Errorf("the config was %s\nit is %s\nand was saved as %s", config, caddy.Get("/config/"), saved)
	}
	if files, _ := filepath.Glob(pidFile + "*"); len(files) != 1 || harness.ReadFile(t, pidFile) != fmt.Sprintln(caddy.PID) {
		t.Errorf("want process %d in the pid file alone, of %q", caddy.PID, files)
	}

	harness.Must(t, syscall.Kill(caddy.PID, syscall.SIGUSR1)) // the config came through the API
	caddy.WaitLog("last config unknown, ignored SIGUSR1")
	expectEchoes(from("192.0.2.3"))
}

func TestOldProcessEndsAfterItsDrainOrWithTheOneInCharge(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf("grace_period 0\n%s {\necho\n}", address), nil)
	unlimited := harness.Dial(t, address)
	expectEchoes(unlimited)
	first := caddy.Upgrade(nil)
	limited := harness.Dial(t, address)
	expectEchoes(limited)
	second := caddy.Upgrade(nil, "--drain", "100ms")
	limited.ExpectReset()
	harness.AwaitExit(t, second)

	expectEchoes(unlimited)
	_, err := caddy.Run("stop")
	harness.Must(t, err)
	unlimited.ExpectReset()
	harness.AwaitExit(t, first)
}

func TestDrainEndsASessionThatCannotMoveWhileAClientHasYetToSpeak(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	config := harness.Appf("udp/%[1]s {\nidle_timeout 1h\necho\n}\n%[1]s {\n%[2]s@ssh ssh\nroute @ssh {\necho\n}\n}", address, harness.Patient)
	caddy := harness.StartUpgradable(t, config, nil)
	silent, session := harness.Dial(t, address), harness.DialUDP(t, "udp/"+address)
	session.AskUntil("hello", "hello")
	caddy.WaitMetric(2, "connections_open")

	old := caddy.Upgrade(nil, "--drain", "100ms")
	silent.ExpectReset()
	caddy.AwaitRetired(old)
}

func TestOldProcessFinishesASitesAnswerAndRoutesAClientThatHasYetToSpeak(t *testing.T) {
	t.Parallel()
	shared, unshared, backend := harness.FreeAddr(t), harness.FreeAddr(t), harness.Listen(t, nil)
	caddy := harness.StartUpgradable(t, fmt.Sprintf("{\nservers %s {\nlistener_wrappers {\nioloop {\n%s@ssh ssh\nroute @ssh {\necho\n}\n}\n}\n}\n}\n"+
		"http://:%s {\nbind 127.0.0.1\nrespond ok\n}\nhttp://:%s {\nbind 127.0.0.1\nreverse_proxy %s\n}",
		shared, harness.Patient, harness.Port(shared), harness.Port(unshared), backend.Addr), nil)
	waiting := harness.Dial(t, unshared)
	waiting.Send(request)
	answering := backend.Accept()

	silent := harness.Dial(t, shared)
	caddy.WaitMetric(1, "connections_open")
	upgrade := caddy.Command("ioloop", "upgrade")
	harness.Must(t, upgrade.Start())
	caddy.WaitLog("took over from the old process")
	silent.Send(request)
	silent.Expect("HTTP/1.0 200 OK")
	harness.Must(t, upgrade.Wait())

	awaitOldProcesses(t, caddy, oldProcess{caddy.PID, 0})
	answering.Send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
	if page := waiting.ReceiveAll(); !strings.HasSuffix(page, "late") {
		t.Errorf("got %q", page)
	}
	caddy.AwaitRetired(caddy.PID)
}

func TestOnlyTheNewProcessAnswersOnATCPAdminEndpoint(t *testing.T) {
	t.Parallel()
	admin, address := harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.WithGlobalOptions("admin "+admin, harness.Appf("%s {\necho\n}", address)), nil)
	expectEchoes(harness.Dial(t, address))
	old := caddy.Upgrade(nil, "--address", admin)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Patience}
	for range 20 {
		answer, err := client.Get("http://" + admin + "/debug/pprof/cmdline")
		harness.Must(t, err)
		if line, _ := io.ReadAll(answer.Body); answer.Body.Close() != nil || !strings.Contains(string(line), "take-over") {
			t.Fatalf("process %d still answers: %q", old, line)
		}
	}
}

func TestUpgradeIsRefusedWhereTheNewProcessCouldNotGoOn(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]string{
		"--watch":     harness.Appf(""),
		"acme_server": harness.Appf("") + fmt.Sprintf("http://%s {\nacme_server\n}", harness.FreeAddr(t)),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			caddy := harness.StartUpgradable(t, config, func(cmd *exec.Cmd) {
				if want == "--watch" {
					cmd.Args = append(cmd.Args, want)
				}
			})
			status, answer := caddy.Admin(http.MethodPost, "/ioloop/upgrade", "")
			if status != http.StatusConflict || !strings.Contains(answer, want) || !strings.Contains(answer, "restart") {
				t.Errorf("got %d %s", status, answer)
			}
		})
	}
}

func inOwnPIDNamespace(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	return cmd
}
