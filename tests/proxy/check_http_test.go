//go:build linux

package proxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// expectVerdicts checks each upstream once, all in one process.
func expectVerdicts(t *testing.T, cases []verdictCase, env ...string) *harness.Caddy {
	t.Helper()
	var servers string
	for _, c := range cases {
		servers += harness.FreeAddr(t) + " {\n" + proxyWith(upstreamWith(c.upstream), "health_timeout 1m", "health_interval 1h", c.options) + "\n}\n"
	}
	caddy := harness.Start(t, harness.Appf("%s", servers), env...)
	for _, c := range cases {
		if c.whyDown != "" {
			caddy.WaitLog("upstream "+c.upstream+" is down", c.whyDown)
			continue
		}
		harness.Eventually(t, "a verdict on "+c.options, func() bool {
			return caddy.Metric("upstream_healthy", `"`+c.upstream+`"`) > 0 || len(caddy.Logs("upstream "+c.upstream+" is down")) > 0
		})
		if down := caddy.Logs("upstream " + c.upstream + " is down"); len(down) > 0 {
			t.Errorf("with %q: %v", c.options, down)
		}
	}
	return caddy
}

// A verdictCase is up, unless it has a whyDown. One that is up needs an upstream of its own.
type verdictCase struct{ upstream, options, whyDown string }

// checkScript answers a request with a fixed text, and then ends as it is told.
func checkScript(t *testing.T, answer string, end func(net.Conn) error) string {
	return harness.Listen(t, func(conn net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			io.WriteString(conn, answer)
			end(conn)
		}
	}).Addr
}

func TestAnHTTPCheckGoesByItsStatusLineWhateverFollows(t *testing.T) {
	t.Parallel()
	var cases []verdictCase
	for _, end := range []func(net.Conn) error{net.Conn.Close, harness.Reset} {
		for _, answer := range []string{
			"HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\nshort",
			"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nno length",
			"HTTP/1.1 200 OK\r\nContent-Length: many\r\nnot a field\r\n",
			"HTTP/1.0 200\n",
			"HTTP/1.1 100\n\nHTTP/1.1 200 OK\n\n",
			"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n",
		} {
			cases = append(cases, verdictCase{checkScript(t, answer, end), "health_uri /", ""})
		}
	}
	expectVerdicts(t, append(cases,
		verdictCase{checkScript(t, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 503 No\r\n", net.Conn.Close), "health_uri /", "status 503"},
		verdictCase{checkScript(t, "SSH-2.0-x\r\n", net.Conn.Close), "health_uri /", "no HTTP status"},
		verdictCase{checkScript(t, "HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\nprimary", net.Conn.Close), "health_uri /\nhealth_expect ^primary", ""},
		verdictCase{checkScript(t, "HTTP/1.1 200 OK\r\nX: primary\r\n\r\nreplica", net.Conn.Close), "health_uri /\nhealth_expect primary", "does not match"},
	))
}

func TestAnHTTPCheckTakesAMethodAndSeveralStatuses(t *testing.T) {
	t.Parallel()
	wantsOptions := func() string {
		return harness.Listen(t, func(conn net.Conn) {
			if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && request.Method == http.MethodOptions {
				io.WriteString(conn, "HTTP/1.1 401 Who\r\n\r\n")
			} else {
				io.WriteString(conn, "HTTP/1.1 405 No\r\n\r\n")
			}
		}).Addr
	}
	expectVerdicts(t, []verdictCase{
		{wantsOptions(), "health_uri /\nhealth_method options\nhealth_status 2xx, 401", ""},
		{wantsOptions(), "health_uri /\nhealth_method OPTIONS\nhealth_status 2xx 3xx 403", "OPTIONS / answered with status 401"},
		{wantsOptions(), "health_uri /\nhealth_status 2xx 401", "GET / answered with status 405"},
	})
}

func TestEachUpstreamMayHaveItsOwnHealthPort(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	passing := harness.Listen(t, harness.Echo)
	server := harness.Serve(t, proxyWith("lb_policy first",
		upstreamWith(u[0].Addr, "health_port "+harness.Port(harness.FreeAddr(t))), upstreamWith(u[1].Addr, "health_port "+harness.Port(passing.Addr))))
	expectLetters(t, server, "bb")
	if n := u[0].Accepted() + u[1].Accepted(); n != 2 {
		t.Errorf("the upstreams' own ports got %d connections, want the two clients", n)
	}
}

func TestOurOwnPauseFailsNoCheck(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 1)
	checks := harness.Listen(t, nil)
	const timeout = 2 * time.Second
	server := harness.Serve(t, proxyWith(upstreamWith(u[0].Addr), "health_port "+harness.Port(checks.Addr), "health_interval 10ms",
		"health_timeout "+timeout.String(), "close_if_unhealthy", "health_steps {\nexpect one\nsend two\nexpect three\n}"))
	pass := func() {
		check := checks.Accept()
		check.Send("one")
		check.Expect("two")
		check.Send("three")
		check.Close()
	}
	pass()
	open := server.Dial()
	open.Expect("a")

	interrupted := checks.Accept()
	server.Signal(syscall.SIGSTOP)
	interrupted.Send("one")
	time.Sleep(timeout + 100*time.Millisecond) // the pause is what is tested
	server.Signal(syscall.SIGCONT)
	pass()
	checks.Accept()
	harness.Must(t, harness.Exchange(open, "still open", "still open"))
	if down := server.Logs("is down"); len(down) > 0 {
		t.Error(down)
	}
}
