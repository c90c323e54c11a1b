package operations_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestConnectionsAreFilteredAndLimited(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	server := harness.TLS.Serve(t, "route {\nproxy_protocol\n}\n@near remote_ip 10.0.0.0/8\nroute @near {\nproxy "+upstream.Addr+"\n}\necho")
	for _, ip := range []string{"10.0.0.1", "10.0.0.2", "2001:db8::1"} {
		server.DialEcho(harness.ProxyHeaderFrom(ip))
	}
	for query, want := range map[string]int{
		"": 3, "client=10.0.0.2": 1, "client=10.0.0.0/8": 2, "client=2001:db8::/32": 1,
		"server=" + server.Addr: 3, "server=127.0.0.1": 0, "server_name=LOCALHOST": 3, "server_name=other": 0,
		"upstream=" + upstream.Addr: 2, "upstream=" + upstream.Addr + "&client=10.0.0.1": 1, "min_age=1h": 0, "min_age=1ns": 3,
	} {
		if got := listed(server.Caddy, query); got.Matched != want || len(got.Connections) != want {
			t.Errorf("%s: got %+v, want %d", query, got, want)
		}
	}
	harness.ExpectLines(t, server.Operate("connections", "--limit", "1", "--server-name", "localhost"),
		`^ID +CLIENT.*\n +1 +10\.0\.0\.1:1000 +`+server.Addr+` +localhost +`+upstream.Addr+` .*\n1 of 3;`)
}

func TestNineThousandConnectionsAreListedOnceEachWhileOthersComeAndGo(t *testing.T) {
	t.Parallel()
	server := harness.Unix.Serve(t, "proxy_protocol\necho")
	const crowd = 9000
	for range crowd {
		server.DialEcho(harness.BinaryProxyHeader)
	}
	storm := harness.StartStorm(t, 4, func() error { return server.Visit(harness.ProxyHeaderFrom("10.0.0.1")+"hi", "hi") })
	storm.Await(10)
	list := listed(server.Caddy, "limit=0&client=192.0.2.1").Connections
	if len(list) != crowd {
		t.Fatalf("got %d connections, want %d", len(list), crowd)
	}
	for i, c := range list {
		if c.ID != uint64(i+1) {
			t.Fatalf("connection %d has the id %d", i+1, c.ID)
		}
	}
	if page := listed(server.Caddy, ""); len(page.Connections) != 100 || page.Matched < crowd {
		t.Errorf("got %d of %d, want the first 100", len(page.Connections), page.Matched)
	}
}

func TestClientsTextCannotControlTheTerminalOrNameAMetric(t *testing.T) {
	t.Parallel()
	backend := harness.ListenOn(t, harness.FreeAddr(t), harness.NewCA(t).Server(), harness.Echo)
	server := harness.Serve(t, "log\n@tls tls\nroute @tls {\nproxy "+backend.Addr+"\n}")
	hostile := "evil\x1b[2J\u009b31m\r\n\x7f\u202e"
	client := harness.DialTLS(t, server.Addr, &tls.Config{ServerName: hostile, InsecureSkipVerify: true})
	harness.Must(t, harness.Exchange(client, "hi", "hi"))
	outputs := []string{server.Operate("connections"), server.Operate("connections", "--json")}
	client.Close()
	outputs = append(outputs, accessEntryOf(server.Caddy, client).Text("server_name"))

	for _, output := range outputs {
		if !strings.Contains(output, "evil") || strings.Count(output, "\n") > 2 ||
			regexp.MustCompile(`[^ -~\n]`).MatchString(output) {
			t.Errorf("got %q, want the name escaped", output)
		}
	}
	if strings.Contains(server.Get("/metrics"), "evil") {
		t.Error("a metric has the client's text")
	}
}

func TestStatusFitsAScreenWithTroubleFirst(t *testing.T) {
	t.Parallel()
	var upstreams []string
	for range 30 {
		upstreams = append(upstreams, harness.FreeAddr(t))
	}
	server := harness.Serve(t, "proxy "+strings.Join(upstreams, " "))
	server.Operate("drain", upstreams[17])
	harness.ExpectLines(t, server.Operate("status"), "^UPSTREAM.*\n"+upstreams[17], "^and 22 more; --all")
	harness.ExpectLines(t, server.Operate("status", "--all"), upstreams...)
}

func TestWatchShowsRatesAndGoesOnAfterAReload(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "echo")
	cmd := server.Command("ioloop", "status", "--watch", "--interval", "10ms")
	pipe, err := cmd.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, cmd.Start())
	defer cmd.Wait()
	defer cmd.Process.Kill()
	lines := bufio.NewScanner(pipe)
	await := func(pattern string) {
		t.Helper()
		harness.Eventually(t, "a line like "+pattern, func() bool {
			harness.Must(t, server.Visit("hi", "hi"))
			return lines.Scan() && regexp.MustCompile(pattern).MatchString(lines.Text())
		})
	}
	await(`^` + server.Addr + ` +\d+ +[1-9]\d*/s +[1-9]\d* B/s +[1-9]\d* B/s$`)
	server.Reload(server.Config("max_connections 77\necho"))
	await(`^` + server.Addr + ` +\d+/77 `)
}

func TestCommandsFindTheAdminEndpointAsReloadDoes(t *testing.T) {
	t.Parallel()
	caddy := harness.Start(t, "{\n}\n")
	config := harness.WriteFile(t, "Caddyfile", "{\nadmin "+caddy.AdminAddr()+"\n}\n")
	for _, flags := range [][]string{{"--address", caddy.AdminAddr()}, {"--config", config}} {
		output, err := harness.Command(t, harness.Binary(t), append([]string{"ioloop", "status"}, flags...)...).CombinedOutput()
		harness.Must(t, err)
		harness.ExpectLines(t, string(output), `\A.*does not use ioloop\.\n\z`)
	}
	_, err := harness.Run(t, "ioloop", "status", "--watch")
	harness.ExpectError(t, err, "check that Caddy is running")
}

func TestOperatorsMistakesSayWhatToDo(t *testing.T) {
	t.Parallel()
	upstream := harness.FreeAddr(t)
	server := harness.Serve(t, "proxy "+upstream)
	for command, advice := range map[string]string{
		"close 99":                        "connection 99 is not open",
		"close ../../config":              "is not a connection's id",
		"drain":                           "write caddy ioloop drain <upstream>",
		"drain " + upstream[1:]:           "did you mean " + upstream,
		"connections --client {env.HOME}": `"{env.HOME}" is not an IP address`,
		"connections --min-age old":       "write for example 10m",
		"stauts":                          `unknown command "stauts"`,
		"dial localhost":                  "has no port",
	} {
		_, err := server.Run(append([]string{"ioloop"}, strings.Fields(command)...)...)
		harness.ExpectError(t, err, advice)
	}
	for _, bad := range []struct {
		method, path, body string
		status             int
		advice             string
	}{
		{"GET", "/ioloop/connections/1", "", http.StatusMethodNotAllowed, "takes DELETE"},
		{"GET", "/ioloop/lookups", "", http.StatusMethodNotAllowed, "takes DELETE"},
		{"GET", "/ioloop/connections?clinet=10.0.0.1", "", http.StatusBadRequest, "did you mean client"},
		{"GET", "/ioloop/connections?limit=-1", "", http.StatusBadRequest, "0 for all"},
		{"DELETE", "/ioloop/connections/all", "", http.StatusBadRequest, "not a connection's id"},
		{"POST", "/ioloop/upstreams/drain", `{"addr": "x"}`, http.StatusBadRequest, "must name one upstream"},
		{"POST", "/ioloop/upstreams/ready", `{"address": "x:1"}`, http.StatusNotFound, "there is no upstream"},
	} {
		if status, answer := server.Admin(bad.method, bad.path, bad.body); status != bad.status || !strings.Contains(answer, bad.advice) {
			t.Errorf("got %d %s for %+v", status, answer, bad)
		}
	}
}

// dialWith runs `caddy ioloop dial` with the given standard input.
func dialWith(caddy *harness.Caddy, input string, args ...string) (string, error) {
	cmd := caddy.Command(append([]string{"ioloop", "dial"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestDialCarriesItsInputAndThenWaitsForTheWholeAnswer(t *testing.T) {
	t.Parallel()
	caddy, ca := harness.Start(t, "{\n}\n"), harness.NewCA(t)
	secure := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("db.test"), harness.Echo).Addr
	input := strings.Repeat("a line \x00\xff\r\n", 300_000)
	for _, args := range [][]string{
		{harness.Listen(t, harness.Echo).Addr},
		{harness.ListenOn(t, harness.UnixAddr(t), nil, harness.Echo).Addr},
		{"--tls", "--ca", ca.File, "--server-name", "db.test", secure},
		{"--insecure", secure},
	} {
		if output, err := dialWith(caddy, input, args...); err != nil || output != input {
			t.Errorf("%s: got %d of %d bytes, %.100q, and error %v", args, len(output), len(input), output, err)
		}
	}
	if output, err := dialWith(caddy, "", "--tls", secure); err == nil || !strings.Contains(output, "--ca") {
		t.Errorf("got %q and error %v, want the certificate refused", output, err)
	}
}

func TestDialDoesNotBlameTheConnectionForItsOwnInput(t *testing.T) {
	t.Parallel()
	directory, err := os.Open(t.TempDir())
	harness.Must(t, err)
	defer directory.Close()
	cmd := harness.Start(t, "{\n}\n").Command("ioloop", "dial", harness.Listen(t, harness.Echo).Addr)
	cmd.Stdin = directory
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "Error: read /dev/stdin") {
		t.Errorf("got %q and error %v, want standard input named", output, err)
	}
}

func TestDialFailsIfTheConnectionIsCut(t *testing.T) {
	t.Parallel()
	cutter := harness.Listen(t, func(conn net.Conn) {
		conn.Read(make([]byte, 1))
		harness.Reset(conn)
	})
	if output, err := dialWith(harness.Start(t, "{\n}\n"), "x", cutter.Addr); err == nil || !strings.Contains(output, "was cut") {
		t.Errorf("got %q and error %v, want a failure", output, err)
	}
}

func TestACommandRightAfterTheStartSeesTheWholeConfig(t *testing.T) {
	t.Parallel()
	var pools strings.Builder
	for i := range 2000 { // so many that they take a while to start
		fmt.Fprintf(&pools, "pool p%04d 127.0.0.1:%d\n", i, 1+i)
	}
	caddy := harness.StartEarly(t, harness.Appf("%s%s {\nproxy pool p0000\n}", pools.String(), harness.FreeAddr(t)))
	if status, answer := caddy.Admin(http.MethodPost, "/ioloop/upstreams/drain", `{"address": "127.0.0.1:2000"}`); status != http.StatusOK {
		t.Errorf("a drain of the last pool's upstream got %d %s", status, answer)
	}
}
