//go:build linux

package page_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"

// site returns a site on a loopback address.
func site(address, content string) string {
	return fmt.Sprintf("http://:%s {\nbind 127.0.0.1\n%s\n}\n", harness.Port(address), content)
}

// get takes headers as names and values in turn.
func get(t testing.TB, url string, headers ...string) (status int, body string) {
	t.Helper()
	return send(t, &http.Transport{DisableKeepAlives: true}, http.MethodGet, url, headers...)
}

func send(t testing.TB, transport http.RoundTripper, method, url string, headers ...string) (status int, body string) {
	t.Helper()
	r, err := http.NewRequest(method, url, nil)
	harness.Must(t, err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Client{Transport: transport, Timeout: harness.Patience}).Do(r)
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return response.StatusCode, string(text)
}

func expectAnswer(t *testing.T, address string, wantStatus int, wantText string, headers ...string) {
	t.Helper()
	if status, body := get(t, "http://"+address, headers...); status != wantStatus || !strings.Contains(body, wantText) {
		t.Errorf("%s with %q: got %d %.200q, want %d %q", address, headers, status, body, wantStatus, wantText)
	}
}

func TestPageIsOnlyForAllowedClientsAndReadOnly(t *testing.T) {
	t.Parallel()
	own, others := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("")+site(own, "ioloop_status")+site(others, "ioloop_status {\nallow 192.0.2.0/24\n}"))
	expectAnswer(t, own, http.StatusOK, "ioloop")
	for _, headers := range [][]string{nil, {"X-Forwarded-For", "192.0.2.1"}} {
		if status, body := get(t, "http://"+others, headers...); status != http.StatusForbidden || body != "" {
			t.Errorf("with %q, got %d %q", headers, status, body)
		}
	}
	if status, _ := send(t, http.DefaultTransport, http.MethodPost, "http://"+own); status != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", status)
	}
}

func TestPageRefusesARequestThatCameThroughOurProxy(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.WithGlobalOptions("servers {\ntrusted_proxies static 127.0.0.1\n}",
		harness.Appf("loops 1\n%s {\nproxy %s\n}", front, page))+site(page, "ioloop_status"))
	for range 300 { // more sockets than a loop searches in one turn, none of which shuts out a direct client
		harness.Dial(t, front)
	}
	expectAnswer(t, front, http.StatusForbidden, "came through ioloop's proxy")
	expectAnswer(t, front, http.StatusForbidden, "came through ioloop's proxy", "X-Forwarded-For", "127.0.0.1")
	expectAnswer(t, page, http.StatusOK, "ioloop")
}

func TestPageOnAUnixSocketRefusesOnlyARequestThatCameThroughOurProxy(t *testing.T) {
	t.Parallel()
	front, socket := harness.FreeAddr(t), harness.UnixAddr(t)
	caddy := harness.Start(t, harness.Appf("%s {\nproxy %s\n}", front, socket)+"http:// {\nbind "+socket+"\nioloop_status\n}\n")
	harness.Dial(t, front)
	caddy.WaitMetric(1, "upstream_dial_duration_seconds_count")
	if status, _ := send(t, over(socket, ""), http.MethodGet, "http://localhost"); status != http.StatusOK {
		t.Errorf("the socket's own client got %d", status)
	}
	expectAnswer(t, front, http.StatusForbidden, "came through ioloop's proxy")
}

// over connects to an address, whatever the URL, and sends something before the request or its handshake.
func over(address, first string) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		conn, err := harness.Connect(address, nil)
		if err == nil {
			_, err = io.WriteString(conn, first)
		}
		return conn, err
	}}
}

func TestPageBelievesAPROXYHeaderThatOurProxyWroteAndNotOneThatItPassedOn(t *testing.T) {
	t.Parallel()
	const caddys = "proxy_protocol {\nallow 127.0.0.1/32\n}"
	ca := harness.NewCA(t)
	cert := ca.Issue("page.test")
	for name, c := range map[string]struct {
		wrappers, options, scheme string
		unix                      bool
	}{
		"Caddy's wrapper": {wrappers: caddys, scheme: "http"},
		"our wrapper":     {wrappers: "ioloop {\nproxy_protocol\n}", scheme: "http"},
		"HTTP/1 alone":    {wrappers: caddys, options: "protocols h1", scheme: "http"},
		"TLS":             {wrappers: caddys + "\nhttp_redirect\ntls", scheme: "https"},
		"a filter":        {wrappers: "ioloop {\nproxy_protocol\ntest_batch\n}", scheme: "http", unix: true},
		"a Unix socket":   {wrappers: caddys, scheme: "http", unix: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if strings.Contains(c.wrappers, "test_batch") {
				harness.NeedTestModules(t)
			}
			passes, writes, page, content := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t), "bind 127.0.0.1"
			label := c.scheme + "://:" + harness.Port(page)
			if c.unix {
				page = harness.UnixAddr(t)
				content = "bind " + page
			}
			if c.scheme == "https" {
				content += "\ntls " + cert.CertFile + " " + cert.KeyFile
			}
			app := harness.Appf("%s {\nproxy %s\n}\n%s {\nproxy %[2]s {\nproxy_protocol v1\n}\n}", passes, page, writes)
			options := fmt.Sprintf("auto_https off\nservers {\n%s\nlistener_wrappers {\n%s\n}\n}", c.options, c.wrappers)
			harness.Start(t, harness.WithGlobalOptions(options, app)+label+" {\n"+content+"\nioloop_status\n}\n")

			header := harness.ProxyHeaderFrom("127.0.0.9")
			for _, way := range []struct {
				address, first string
				want           int
			}{{page, header, http.StatusOK}, {writes, "", http.StatusOK}, {passes, header, http.StatusForbidden}} {
				transport := over(way.address, way.first)
				transport.TLSClientConfig, transport.ForceAttemptHTTP2 = ca.Client("page.test"), true
				if status, _ := send(t, transport, http.MethodGet, c.scheme+"://page.test"); status != way.want {
					t.Errorf("%+v: got %d", way, status)
				}
			}
		})
	}
}

func TestPageRefusesOurProxyWhenThePROXYHeaderNamesNoOutsideClient(t *testing.T) {
	t.Parallel()
	for name, wrapper := range map[string]string{"ignored": "proxy_protocol", "believed": "proxy_protocol {\nallow 127.0.0.1/32\n}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second, page := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
			app := harness.Appf("%s {\nproxy %s\n}\n%[2]s {\nproxy %s {\nproxy_protocol v2\n}\n}", first, second, page)
			harness.Start(t, harness.WithGlobalOptions("servers {\nlistener_wrappers {\n"+wrapper+"\n}\n}", app)+site(page, "ioloop_status"))
			expectAnswer(t, first, http.StatusForbidden, "came through ioloop's proxy")
		})
	}
}

func TestPageRefusesOurProxyDuringAndAfterUpgrades(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	const config = "%s {\nmatching_timeout 10m\n@web http\nroute @web {\nproxy %s\n}\n}"
	caddy := harness.StartUpgradable(t, harness.Appf(config, front, page)+site(page, "ioloop_status"), nil)
	inOldProcess := harness.Dial(t, front)
	caddy.WaitMetric(1, "connections_open")

	var shown atomic.Int64
	var asking sync.WaitGroup
	upgrading, upgraded := context.WithCancel(t.Context())
	defer upgraded()
	for range 4 {
		asking.Go(func() {
			for upgrading.Err() == nil {
				if harness.Visit(front, nil, request, "HTTP/1.1 200") == nil {
					shown.Add(1)
				}
			}
		})
	}
	caddy.Upgrade(nil)
	caddy.Upgrade(nil)
	upgraded()
	asking.Wait()
	if n := shown.Load(); n > 0 {
		t.Errorf("%d requests were shown the page", n)
	}
	inOldProcess.Send(request)
	inOldProcess.Expect("HTTP/1.1 403")
	expectAnswer(t, page, http.StatusOK, "ioloop")
}

func TestPageRefusesHTTP3ThatCameThroughOurProxy(t *testing.T) {
	t.Parallel()
	front, page, ca := harness.FreeAddr(t), harness.FreeAddr(t), harness.NewCA(t)
	cert := ca.Issue("page.test")
	harness.Start(t, harness.WithGlobalOptions("auto_https off", harness.Appf("udp/%s {\nproxy udp/%s\n}", front, page))+
		fmt.Sprintf("https://:%s {\nbind 127.0.0.1\ntls %s %s\nioloop_status\n}\n", harness.Port(page), cert.CertFile, cert.KeyFile))
	transport := &http3.Transport{TLSClientConfig: ca.Client("page.test")}
	defer transport.Close()
	for address, want := range map[string]int{front: http.StatusForbidden, page: http.StatusOK} {
		if status, _ := send(t, transport, http.MethodGet, "https://"+address); status != want {
			t.Errorf("%s: got %d, want %d", address, status, want)
		}
	}
}

func TestPageRefusesAForwardingHeaderFromAProxyThatIsNotTrusted(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("")+site(front, "reverse_proxy "+page)+site(page, "ioloop_status"))
	expectAnswer(t, front, http.StatusForbidden, "trusted_proxies")
	for _, header := range []string{"Forwarded", "Via", "X-Real-IP", "X-Forwarded-For"} {
		expectAnswer(t, page, http.StatusForbidden, "trusted_proxies", header, "127.0.0.1")
	}
}

func TestPageJudgesTheClientThatATrustedProxyNames(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	const servers = "servers {\ntrusted_proxies static 127.0.0.1\nlistener_wrappers {\nproxy_protocol {\nallow 127.0.0.1/32\n}\n}\n}"
	harness.Start(t, harness.WithGlobalOptions(servers, harness.Appf("%s {\nproxy %s {\nproxy_protocol v2\n}\n}", front, page))+site(page, "ioloop_status"))
	expectAnswer(t, page, http.StatusOK, "ioloop", "X-Forwarded-For", "127.0.0.9")
	expectAnswer(t, page, http.StatusForbidden, "", "X-Forwarded-For", "192.0.2.1")
	expectAnswer(t, page, http.StatusForbidden, "client_ip_headers", "X-Real-IP", "192.0.2.1")
	expectAnswer(t, page, http.StatusForbidden, "client_ip_headers", "X-Forwarded-For", "unknown")
	expectAnswer(t, page, http.StatusOK, "ioloop", "X-Forwarded-For", "unknown, 127.0.0.9:4000")
	expectAnswer(t, front, http.StatusOK, "ioloop")
}

func TestPageDoesNotTakeAProxyForAClientThatCaddyPassesOverAsTrusted(t *testing.T) {
	t.Parallel()
	page := harness.FreeAddr(t)
	const servers = "servers {\ntrusted_proxies static private_ranges\ntrusted_proxies_strict\n}"
	harness.Start(t, harness.WithGlobalOptions(servers, harness.Appf(""))+site(page, "ioloop_status"))
	expectAnswer(t, page, http.StatusForbidden, "client_ip_headers", "X-Forwarded-For", "10.1.2.3")
	expectAnswer(t, page, http.StatusOK, "ioloop", "X-Forwarded-For", "127.0.0.1")
}

func TestPageThatAllowsEveryAddressMayBeBehindAnyProxy(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("%s {\nproxy %s\n}", front, page)+site(page, "ioloop_status {\nallow 0.0.0.0/0 ::/0\n}"))
	expectAnswer(t, front, http.StatusOK, "ioloop", "X-Forwarded-For", "192.0.2.1")
}
