//go:build linux && interop

package operations_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestStatusPageRefreshesItselfInChromiumAndSaysWhenItCannot(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() { // where the browser can reach nothing else
		servers, _, upstream := healthyAndBrokenPools(t)
		caddy, pageURL := startPage(t, servers, "")
		caddy.WaitLog("is down")
		target, err := url.Parse(pageURL)
		harness.Must(t, err)

		// The first refresh finds an upstream drained, and later ones find Caddy gone.
		var requests atomic.Int32
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch n := requests.Add(1); {
			case r.URL.Path != "/":
				t.Errorf("the page asked for %s", r.URL)
			case n > 2:
				w.WriteHeader(http.StatusBadGateway)
				return
			case n == 2:
				caddy.Admin(http.MethodPost, "/ioloop/upstreams/drain", `{"address": "`+upstream+`"}`)
			}
			r.Header["X-Forwarded-For"] = nil
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}))
		defer front.Close()

		args := []string{
			"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
			"--disable-sync", "--user-data-dir=" + t.TempDir(), "--virtual-time-budget=12000", "--dump-dom", front.URL,
		}
		if os.Geteuid() == 0 { // as it is in the test's namespace
			args = append(args, "--no-sandbox")
		}
		dom, err := harness.Command(t, harness.Program(t, "chromium", "chromium"), args...).Output()
		harness.Must(t, err)
		for _, want := range []string{"<title>(!) ioloop status</title>", "up and draining", "&lt;img src=x", `<p id="stale" role="alert">`} {
			if !strings.Contains(string(dom), want) {
				t.Errorf("%q is missing from:\n%s", want, dom)
			}
		}
	})
}
