//go:build linux && interop

package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// converse starts a program that answers a line with a line. End closes its input, and waits for it to succeed.
func converse(t *testing.T, cmd *exec.Cmd) (ask func(string) string, end func()) {
	t.Helper()
	input, err := cmd.StdinPipe()
	harness.Must(t, err)
	output, err := cmd.StdoutPipe()
	harness.Must(t, err)
	cmd.Stderr = t.Output()
	harness.Must(t, cmd.Start())
	lines := bufio.NewReader(output)
	ask = func(line string) string {
		_, err := io.WriteString(input, line+"\n")
		harness.Must(t, err)
		answer := make(chan string, 1)
		go func() {
			text, _ := lines.ReadString('\n')
			answer <- text
		}()
		return harness.Receive(t, cmd.Path+" to answer", answer)
	}
	return ask, func() {
		harness.Must(t, input.Close())
		harness.Must(t, cmd.Wait())
	}
}

func TestSSHAndPsqlSessionsOutliveAnUpgradeUnderAStormAndTheOldProcessEndsWithThem(t *testing.T) {
	t.Parallel()
	ca, own, shared := harness.NewCA(t), harness.FreeAddr(t), harness.FreeAddr(t)
	cert := ca.Issue()
	sshd, sshTo := startSSHD(t)
	caddy := harness.StartUpgradable(t, fmt.Sprintf(`{
		auto_https disable_redirects
		ioloop {
			%[1]s {
				matching_timeout 1m
				@pg postgres
				route @pg {
					postgres_tls
					tls %[2]s %[3]s
					proxy %[4]s
				}
				@tls tls
				route @tls {
					tls %[2]s %[3]s
				}
				echo
			}
		}
		servers %[5]s {
			listener_wrappers {
				ioloop {
					matching_timeout 1m
					@ssh ssh
					route @ssh {
						proxy %[6]s
					}
					@plain regexp ^plain 5
					route @plain {
						echo
					}
				}
				tls
			}
		}
	}
	https://localhost:%[7]s {
		bind 127.0.0.1
		tls %[2]s %[3]s
		respond ok
	}`, own, cert.CertFile, cert.KeyFile, startPostgres(t, cert, "host"), shared, sshd, harness.Port(shared)), nil)

	askShell, endShell := converse(t, sshTo(shared, "sh"))
	askSQL, endSQL := converse(t, harness.Command(t, harness.Program(t, "psql", "postgresql"), "--no-psqlrc", "--no-align", "--tuples-only",
		"host=127.0.0.1 user=test dbname=postgres sslmode=require gssencmode=disable port="+harness.Port(own)))
	whoAnswers := func() string { return askShell("echo shell $$") + askSQL("select 'backend', pg_backend_pid();") }
	before := whoAnswers()
	harness.ExpectLines(t, before, `^shell \d+$`, `^backend\|\d+$`)

	const text = "plain text of some length"
	var storms []*harness.Storm
	for _, visit := range []func() error{
		func() error { return harness.Visit(own, nil, text, text) },
		func() error { return harness.Visit(own, ca.Client("localhost"), text, text) },
		func() error { return harness.Visit(shared, nil, text, text) },
		func() error {
			return harness.Visit(shared, ca.Client("localhost"), "GET / HTTP/1.0\r\nHost: localhost\r\n\r\n", "HTTP/1.0 200 OK")
		},
	} {
		storms = append(storms, harness.StartStorm(t, 3, visit))
	}
	old := caddy.Upgrade(storms)
	expectOutput(t, whoAnswers(), before)
	endShell()
	harness.ExpectLines(t, askSQL("select 'alone';"), "^alone$")
	endSQL()
	caddy.AwaitRetired(old)
	for _, storm := range storms {
		storm.Await(20)
		t.Log(storm.Stop(), "visits")
	}
}
