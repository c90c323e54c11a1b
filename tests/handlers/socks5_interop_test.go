//go:build linux && interop

package handlers_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestCurlWorksThroughSOCKS5(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "the page") }))
	defer site.Close()
	server := harness.Serve(t, "socks5 {\ncredentials alice secret\nallow_hosts 127.0.0.1\n}")
	curl := func(proxy string) (string, error) {
		url := strings.Replace(site.URL, "127.0.0.1", "localhost", 1)
		page, err := harness.Command(t, harness.Program(t, "curl", "curl"), "-4sS", "--noproxy", "", "-x", proxy+"@"+server.Addr, url).CombinedOutput()
		return string(page), err
	}
	for _, scheme := range []string{"socks5", "socks5h"} {
		if page, err := curl(scheme + "://alice:secret"); page != "the page" {
			t.Errorf("%s: got %q, %v", scheme, page, err)
		}
	}
	if page, err := curl("socks5h://alice:wrong"); err == nil || !strings.Contains(page, "rejected") {
		t.Errorf("with a wrong password: got %q, %v", page, err)
	}
}
