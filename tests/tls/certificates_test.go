//go:build linux

package tls_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// expectIssuers checks, for each name that a client asks for, whether Caddy's own CA or the other has issued what it gets.
func expectIssuers(t *testing.T, caddy *harness.Caddy, other *harness.CA, address string, wantInternal map[string]bool) {
	t.Helper()
	for name, internal := range wantInternal {
		config := caddy.InternalClient(name)
		if !internal {
			config = other.Client(name)
		}
		if err := tls.Client(harness.Dial(t, address), config).Handshake(); err != nil {
			t.Errorf("%s at %s: %v", name, address, err)
		}
	}
}

func TestInternalNameAndAnotherIssuersWildcardEachGetTheirOwnCertificate(t *testing.T) {
	t.Parallel()
	ca, site, internal, plain := harness.NewCA(t), harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	cert := ca.Issue("*.example.com")
	config := strings.NewReplacer("127.0.0.1:8443", site, "127.0.0.1:9000", internal, "127.0.0.1:9001", plain, "cert.pem", cert.CertFile, "key.pem", cert.KeyFile).
		Replace(harness.ReadFile(t, "../testdata/internal_under_wildcard.json"))
	caddy := harness.Start(t, config)
	expectIssuers(t, caddy, ca, internal, map[string]bool{"db.example.com": true, "www.example.com": false})
	expectIssuers(t, caddy, ca, site, map[string]bool{"db.example.com": false, "www.example.com": false})
	expectIssuers(t, caddy, ca, plain, map[string]bool{"db.example.com": false})
	harness.Must(t, expectTLSEcho(t, internal, anyCertificate("")).PeerCertificates[0].VerifyHostname("db.example.com"))
}

func TestInternalNameDoesNotReplaceACertificateThatNoSiteNames(t *testing.T) {
	t.Parallel()
	ca, refusing := harness.NewCA(t), httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(refusing.Close)
	cert := ca.Issue("*.example.com")
	issuers := fmt.Sprintf(`"issuers":[{"module":"acme","ca":%q,"test_ca":%[1]q}]`, refusing.URL)
	for name, app := range map[string]string{
		"loaded":    fmt.Sprintf(`"certificates":{"load_files":[{"certificate":%q,"key":%q}]}`, cert.CertFile, cert.KeyFile),
		"automated": `"certificates":{"automate":["*.example.com"]},"automation":{"policies":[{` + issuers + `}]}`,
		"on demand": fmt.Sprintf(`"automation":{"on_demand":{"permission":{"module":"http","endpoint":%q}},"policies":[{"on_demand":true,%s}]}`, refusing.URL, issuers),
	} {
		t.Run(name, func(t *testing.T) {
			internal, plain := harness.FreeAddr(t), harness.FreeAddr(t)
			adapted, err := harness.Adapt(t, harness.Appf("%s {\ntls internal db.example.com\necho\n}\n%s {\ntls\necho\n}", internal, plain))
			harness.Must(t, err)
			caddy := harness.Start(t, regexp.MustCompile(`"apps": ?\{`).ReplaceAllLiteralString(adapted, `"apps":{"tls":{`+app+`},`))
			expectIssuers(t, caddy, ca, internal, map[string]bool{"db.example.com": true})
			if name == "loaded" {
				expectIssuers(t, caddy, ca, plain, map[string]bool{"db.example.com": false})
			} else { // the other issuer has refused
				expectTLSRefused(t, plain, anyCertificate("db.example.com"))
			}
		})
	}
}

func TestHandlersWhoseNamesOverlapEachUseTheirOwnIssuerInEitherOrder(t *testing.T) {
	t.Parallel()
	acme := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(acme.Close)
	const first, second = "%[1]s {\ntls internal *.example.com db.example.org a.internal\necho\n}\n", "%[2]s {\ntls {\nautomate db.example.com *.example.org\n}\necho\n}\n"
	for _, servers := range []string{first + second, second + first} {
		internal, public := harness.FreeAddr(t), harness.FreeAddr(t)
		adapted, err := harness.Adapt(t, harness.Appf(servers, internal, public))
		harness.Must(t, err)
		// Every order goes to a CA that refuses it, so the public names have no certificate.
		issuer := fmt.Sprintf(`"apps":{"tls":{"automation":{"policies":[{"issuers":[{"module":"acme","ca":%q,"test_ca":%[1]q}]}]}},`, acme.URL)
		caddy := harness.Start(t, regexp.MustCompile(`"apps": ?\{`).ReplaceAllLiteralString(adapted, issuer))
		expectIssuers(t, caddy, nil, internal, map[string]bool{"db.example.com": true, "db.example.org": true, "a.internal": true})
		for _, name := range []string{"db.example.com", "db.example.org"} {
			expectTLSRefused(t, public, anyCertificate(name))
		}
		caddy.WaitLog("could not get certificate from issuer", "db.example.com")
	}
}

func TestTLSObeysTheGlobalDefaultAndFallbackNames(t *testing.T) {
	t.Parallel()
	ca, address := harness.NewCA(t), harness.FreeAddr(t)
	config := harness.WithGlobalOptions("default_sni b.test\nfallback_sni c.test", harness.Appf("%s {\ntls\necho\n}", address))
	config = harness.WithGlobalOptions("auto_https disable_redirects", config)
	port := harness.FreePort(t)
	for _, name := range []string{"a.test", "b.test", "c.test"} {
		cert := ca.Issue(name)
		config += fmt.Sprintf("https://%s:%d {\nbind 127.0.0.1\ntls %s %s\n}\n", name, port, cert.CertFile, cert.KeyFile)
	}
	harness.Start(t, config)
	for asked, want := range map[string]string{"a.test": "a.test", "": "b.test", "unknown.test": "c.test"} {
		harness.Must(t, expectTLSEcho(t, address, anyCertificate(asked)).PeerCertificates[0].VerifyHostname(want))
	}
}

func TestOnDemandOrderOutlastsTheHandshakeThatBeganIt(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() { testOnDemandOrder(t) }) // the CA checks the name on port 80
}

func testOnDemandOrder(t *testing.T) {
	acme, address := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, fmt.Sprintf(`{"apps": {"http": {"servers": {"ca": {"listen": [%q],
		"routes": [{"handle": [{"handler": "acme_server"}]}]}}}}}`, acme))

	// The CA is behind a proxy, which holds the first order.
	var orders atomic.Int64
	ordered, release := make(chan struct{}), make(chan struct{})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: acme})
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/new-order") && orders.Add(1) == 1 {
			close(ordered)
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	ca := harness.NewCA(t)
	front.TLS = ca.Server()
	front.StartTLS()
	t.Cleanup(front.Close)

	caddy := harness.Start(t, fmt.Sprintf(`{"apps": {
		"tls": {"automation": {"policies": [{"subjects": ["localhost"], "on_demand": true, "issuers": [{
			"module": "acme", "ca": "%s/acme/local/directory", "trusted_roots_pem_files": [%q],
			"challenges": {"tls-alpn": {"disabled": true}}
		}]}]}},
		"ioloop": {"servers": {"a": {"listen": [%q], "routes": [{"handle": [
			{"handler": "tls", "handshake_timeout": "1s"}, {"handler": "echo"}
		]}]}}}
	}}`, front.URL, ca.File, address))

	expectTLSRefused(t, address, anyCertificate("localhost"))
	harness.Receive(t, "the order", ordered)
	expectTLSRefused(t, address, anyCertificate("localhost"))
	close(release)
	caddy.WaitLog("certificate obtained successfully")
	harness.Eventually(t, "a handshake", func() bool { return harness.Visit(address, anyCertificate("localhost"), "a", "a") == nil })
	if n := orders.Load(); n != 1 {
		t.Errorf("there were %d orders", n)
	}
}

func TestRecipesKeepTheGlobalACMEOptionsForAutomatedNames(t *testing.T) {
	t.Parallel()
	found := 0
	for _, page := range []string{"recipes.md", "recipes-databases.md", "reference/tls.md"} {
		text := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", page))
		for _, block := range regexp.MustCompile("(?s)```caddyfile\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(block[1], "\tautomate ") {
				continue
			}
			found++
			adapted, err := harness.Adapt(t, harness.WithGlobalOptions("http_port 8080", block[1]))
			harness.Must(t, err)
			if !regexp.MustCompile(`"alternate_port": ?8080`).MatchString(adapted) || !strings.Contains(adapted, `"email"`) {
				t.Errorf("%s: the email or http_port is lost from\n%s", page, block[1])
			}
		}
	}
	if found == 0 {
		t.Error("found no recipe")
	}
}

func TestAccessLogNamesTheServerOfAFailedHandshake(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, "log\n"+harness.TLSWithFiles(ca.Issue(), "connection_policy {\n"+clientAuth(ca)+"}")+"echo")
	expectTLSRefused(t, server.Addr, anyCertificate("DB.test"))
	if name := server.WaitLog(`"cause":"tls_error"`).Text("server_name"); name != "db.test" {
		t.Errorf("the server name is %q", name)
	}
}

func TestOpenTLSConnectionDoesNotKeepItsConfig(t *testing.T) {
	t.Parallel()
	const reloads, piece, ballast = 8, 1 << 16, 1 << 20
	body := strings.Repeat("{env.PIECE}", ballast/piece) // with the race detector, Caddy takes many seconds over a megabyte of config
	ca, address := harness.NewCA(t), harness.FreeAddr(t)
	client := ca.Client("localhost", ca.Issue("alice"))
	config := harness.Appf("%s {\n%sfetch http://127.0.0.1:1/{l4.line}\n}\n%s {\nfetch http://127.0.0.1:1/ {\nbody %s\n}\n}",
		address, harness.TLSWithFiles(ca.Issue(), "connection_policy {\n"+clientAuth(ca)+"}"), harness.FreeAddr(t), body)
	caddy := harness.Start(t, config, "PIECE="+strings.Repeat("x", piece))
	heap := func() int { caddy.Heap(); return caddy.Heap() }
	caddy.Reload(config)
	before := heap()
	for range reloads {
		harness.Must(t, harness.Exchange(tls.Client(harness.Dial(t, address), client), "..\n", "400 8\nbad line\n"))
		caddy.Reload(config)
	}
	if grown := heap() - before; grown > reloads*ballast/2 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
