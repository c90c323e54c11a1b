//go:build linux

package operations_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const hostileAnswer = `<img src=x onerror=document.title='hacked'>`

// startPage serves the status page beside the content of an ioloop block, and returns the page's URL.
func startPage(t *testing.T, servers, options string) (*harness.Caddy, string) {
	address := harness.FreeAddr(t)
	site := fmt.Sprintf("http://:%s {\nbind 127.0.0.1\nioloop_status {\n%s\n}\n}\n", harness.Port(address), options)
	return harness.Start(t, harness.Appf("%s", servers)+site), "http://" + address + "/"
}

func request(t *testing.T, method, url string) (status int, body string) {
	r, err := http.NewRequest(method, url, nil)
	harness.Must(t, err)
	response, err := http.DefaultClient.Do(r)
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return response.StatusCode, string(text)
}

// healthyAndBrokenPools returns two servers, the second of which has an upstream that fails its check with markup.
func healthyAndBrokenPools(t *testing.T) (servers, healthy, upstream string) {
	healthy, upstream = harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr
	return fmt.Sprintf("%s {\nproxy %s\n}\n%s {\nproxy %s {\nhealth_expect ^OK\nhealth_timeout 200ms\nhealth_interval 200ms\n}\n}",
		healthy, upstream, harness.FreeAddr(t), harness.Listen(t, harness.Greet(hostileAnswer)).Addr), healthy, upstream
}

func TestStatusPageShowsTroubleFirstAndAPeersTextAsText(t *testing.T) {
	t.Parallel()
	servers, healthy, upstream := healthyAndBrokenPools(t)
	caddy, url := startPage(t, servers, "")
	harness.Must(t, harness.Visit(healthy, nil, "hi", "hi"))
	caddy.Operate("ban", "192.0.2.0/24")
	var page string
	harness.Eventually(t, "the check to fail", func() bool {
		_, page = request(t, http.MethodGet, url)
		return strings.Contains(page, "onerror")
	})
	rest := page
	for _, want := range []string{"1 of 2 pools with no upstream", "DOWN", "&lt;img src=x", upstream, "Servers", "127.0.0.1<", "192.0.2.0/24", "Loops"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing, or out of order, in:\n%s", want, page)
		}
	}
	if strings.Contains(page, "<img") {
		t.Error("an upstream's answer became markup")
	}
	if status, _ := request(t, http.MethodPost, url); status != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", status)
	}
}

func TestStatusPageIsOnlyForAllowedClients(t *testing.T) {
	t.Parallel()
	_, url := startPage(t, "", "allow 192.0.2.0/24")
	if status, page := request(t, http.MethodGet, url); status != http.StatusForbidden || page != "" {
		t.Errorf("got %d %q", status, page)
	}
}

func TestStatusPageStaysShortWithThousandsOfUpstreams(t *testing.T) {
	t.Parallel()
	var upstreams strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&upstreams, " 127.1.%d.%d:1", i/250, 1+i%250)
	}
	caddy, url := startPage(t, fmt.Sprintf("%s {\nproxy%s\n}", harness.FreeAddr(t), &upstreams), "")
	caddy.Operate("drain", "127.1.19.250:1")
	if _, page := request(t, http.MethodGet, url); len(page) > 20_000 || !strings.Contains(page, "127.1.19.250:1") || !strings.Contains(page, "and 4988 more") {
		t.Errorf("got %d bytes:\n%.20000s", len(page), page)
	}
	if _, page := request(t, http.MethodGet, url+"?all"); strings.Count(page, "<td>127.1.") != 5000 {
		t.Error("?all does not show every upstream")
	}
}

func TestStatusPageShowsTheNewestOfManyBans(t *testing.T) {
	t.Parallel()
	caddy, url := startPage(t, "", "")
	ban := []string{"ban"}
	for i := range 200 {
		ban = append(ban, fmt.Sprintf("192.0.2.%d", i))
	}
	caddy.Operate(ban...)
	caddy.Operate("ban", "203.0.113.1")
	_, page := request(t, http.MethodGet, url)
	_, rest, _ := strings.Cut(page, "<td>203.0.113.1<")
	if strings.Count(rest, "<td>192.0.2.") != 11 || !strings.Contains(rest, "<td>192.0.2.10<") || !strings.Contains(rest, "and 189 more") {
		t.Errorf("got:\n%s", page)
	}
	if _, page := request(t, http.MethodGet, url+"?all"); strings.Count(page, "<td>192.0.2.") != 200 {
		t.Error("?all does not show every ban")
	}
}
