//go:build linux

package page_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/quic-go/quic-go/http3"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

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

func TestPageOnAUnixSocketRefusesARequestThatCameThroughOurProxy(t *testing.T) {
	t.Parallel()
	front, socket := harness.FreeAddr(t), harness.UnixAddr(t)
	harness.Start(t, harness.Appf("%s {\nproxy %s\n}", front, socket)+"http:// {\nbind "+socket+"\nioloop_status\n}\n")
	direct := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return harness.Connect(socket, nil) }}
	if status, _ := send(t, direct, http.MethodGet, "http://localhost"); status != http.StatusOK {
		t.Errorf("the socket's own client got %d", status)
	}
	expectAnswer(t, front, http.StatusForbidden, "came through ioloop's proxy")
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
	expectAnswer(t, front, http.StatusOK, "ioloop")
}

func TestPageThatAllowsEveryAddressMayBeBehindAnyProxy(t *testing.T) {
	t.Parallel()
	front, page := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("%s {\nproxy %s\n}", front, page)+site(page, "ioloop_status {\nallow 0.0.0.0/0 ::/0\n}"))
	expectAnswer(t, front, http.StatusOK, "ioloop", "X-Forwarded-For", "192.0.2.1")
}
