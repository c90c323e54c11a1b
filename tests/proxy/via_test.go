//go:build linux

package proxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// viaPassword has what a URL would have to escape.
const viaPassword = "p@ss:w/rd"

// connectProxy takes CONNECT from alice, for the names that it knows.
func connectProxy(t *testing.T, known map[string]string) *harness.Upstream {
	return harness.Listen(t, func(conn net.Conn) {
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		request.Header.Set("Authorization", request.Header.Get("Proxy-Authorization"))
		if user, password, _ := request.BasicAuth(); user != "alice" || password != viaPassword {
			io.WriteString(conn, "HTTP/1.1 407 Who\r\n\r\n")
			return
		}
		address, ok := known[request.Host]
		if !ok || request.Method != http.MethodConnect {
			io.WriteString(conn, "HTTP/1.1 502 Unknown\r\n\r\n")
			return
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		defer server.Close()
		io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
		go func() { io.Copy(server, conn); harness.CloseWrite(server) }()
		io.Copy(conn, server)
	})
}

// Go asks no name server about a name under .onion, so only the proxy can know it.
func TestViaLeavesTheNameToTheProxyAndThenTakesTheOtherSteps(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.Listen(t, afterPROXYHeader(ca.Server("db.onion"), func(conn net.Conn, _ string) { harness.Greet("hi")(conn) }))
	proxy := connectProxy(t, map[string]string{"db.onion:1": upstream.Addr})
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\n%s\n}", address, proxyWith(
		upstreamWith("db.onion:1", "via http://alice:{env.PASSWORD}@"+proxy.Addr, "tls_trust_pool file "+ca.File),
		"proxy_protocol v2", "health_expect hi")), "PASSWORD="+viaPassword)
	harness.Must(t, harness.Transfer(expectGreeting(t, address, "hi"), 1<<20, 1))
	awaitUpstreamMetric(t, caddy, "healthy", "db.onion:1", "1")
	harness.Eventually(t, "a check and a client to pass the proxy", func() bool { return proxy.Accepted() >= 2 })
}

func expectGreeting(t *testing.T, address, greeting string) *harness.Conn {
	client := harness.Dial(t, address)
	client.Expect(greeting)
	return client
}

func TestViaSOCKS5ServesProxyFetchAndLookup(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Greet("hi"))
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "{}") }))
	defer web.Close()
	socks := harness.Serve(t, "log\nsocks5 {\ncredentials alice "+viaPassword+"\nallow_hosts 127.0.0.1\n}")
	via := "via socks5://alice:" + url.QueryEscape(viaPassword) + "@" + socks.Addr
	byName := "localhost:" + harness.Port(upstream.Addr)
	proxy, fetch, lookup := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\n%s\n}\n%s {\nfetch %s {\n%s\nreply body\n}\n}\n%s {\nlookup %[4]s {\n%[5]s\n}\necho\n}",
		proxy, proxyWith(upstreamWith(byName, via)), fetch, web.URL, via, lookup))
	expectGreeting(t, proxy, "hi").Close()
	harness.Must(t, harness.Visit(fetch, nil, "line\n", "{}"))
	harness.Must(t, harness.Visit(lookup, nil, "hello", "hello"))
	caddy.Stop()
	socks.WaitLog(`"upstream":"` + byName)
	harness.Eventually(t, "fetch and lookup to be in the proxy's log", func() bool { return len(socks.Logs(`"upstream":"`+web.Listener.Addr().String())) == 2 })
}

func TestAProxyThatRefusesIsAFailedDialAndThePasswordIsShownNowhere(t *testing.T) {
	t.Parallel()
	socks := harness.Serve(t, "socks5 {\ncredentials alice right\nallow_hosts 192.0.2.1\n}").Addr
	connect, silent := connectProxy(t, nil).Addr, harness.Listen(t, func(conn net.Conn) { io.Copy(io.Discard, conn) }).Addr
	lines, reasons := []string{"lb_policy first", "dial_timeout 1s", "proxy_protocol v2"}, map[string]string{}
	for via, reason := range map[string]string{
		"socks5://alice:hunter2@" + socks: "refuses the user or the password",
		"socks5://" + socks:               "asks for a login",
		"socks5://alice:right@" + socks:   "rules forbid",
		"http://alice:hunter2@" + connect: "407 Who",
		"http://alice:hunter2@" + silent:  "did not come within 1s",
	} {
		address := harness.FreeAddr(t)
		lines, reasons[address] = append(lines, upstreamWith(address, "via "+via)), reason
	}
	working := harness.Listen(t, afterPROXYHeader(nil, func(conn net.Conn, _ string) { harness.Echo(conn) }))
	server := harness.Serve(t, proxyWith(append(lines, upstreamWith(working.Addr))...))
	harness.Must(t, server.Visit("hello", "hello"))
	for address, reason := range reasons {
		server.WaitLog("upstream "+address+" is failing", reason)
	}
	if shown := server.Output() + server.Operate("status") + server.Get("/metrics"); strings.Contains(shown, "hunter2") {
		t.Errorf("the password is in:\n%s", shown)
	}
}

func TestMistakesInViaSayWhatToWriteAndShowNoPassword(t *testing.T) {
	t.Parallel()
	const via = "via socks5://a:hunter2@b.test:1"
	for config, advice := range map[string]string{
		":1 {\n" + proxyWith(upstreamWith("a.test:1", "via https://a:hunter2@b.test:1")): "write socks5://",
		":1 {\n" + proxyWith(upstreamWith("a.test:1", "via http://a:hunter2%@b.test:1")): "%25",
		":1 {\n" + proxyWith(upstreamWith("a.test:1", via), "transparent"):               "keep one",
		":1 {\n" + proxyWith(upstreamWith("unix//a", via)):                               "only TCP",
		"udp/:1 {\n" + proxyWith(upstreamWith("a.test:1", via)):                          "only TCP",
	} {
		err := harness.Validate(t, harness.Appf("%s\n}", config))
		if harness.ExpectError(t, err, advice); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the password is in: %v", err)
		}
	}
}
