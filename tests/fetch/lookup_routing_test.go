//go:build linux

package fetch_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startDirectory answers /?key=K with the JSON for K, or with 404.
func startDirectory(t *testing.T, records map[string]string) *webService {
	return startWebService(t, func(w http.ResponseWriter, r *http.Request) {
		if record, found := records[r.FormValue("key")]; found {
			respondJSON(200, record)(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
}

func (s *webService) lookUp(placeholder string) string {
	return httpDirective("lookup", s.URL+"/?key="+placeholder, "timeout 1m")
}

func upstreamRecord(upstream *harness.Upstream) string {
	return fmt.Sprintf(`{"upstream": %q}`, upstream.Addr)
}

func TestLookupRoutesTLSByNameWithoutTerminating(t *testing.T) {
	t.Parallel()
	ca, records := harness.NewCA(t), map[string]string{"lost.test": `{"other": "field"}`}
	for _, name := range []string{"a.test", "b.test"} {
		records[name] = upstreamRecord(harness.ListenOn(t, harness.FreeAddr(t), ca.Server(name), harness.Greet(name)))
	}
	server := harness.Serve(t, "@tls tls\nroute @tls {\n"+
		startDirectory(t, records).lookUp("{l4.tls.server_name}")+"proxy {l4.lookup.upstream}\n}")

	harness.DialTLS(t, server.Addr, ca.Client("a.test")).Expect("a.test")
	harness.DialTLS(t, server.Addr, ca.Client("B.Test")).Expect("b.test")
	for _, name := range []string{"unknown.test", "lost.test"} {
		if _, err := harness.Connect(server.Addr, &tls.Config{ServerName: name, InsecureSkipVerify: true}); err == nil {
			t.Errorf("%s reached an upstream", name)
		}
	}
	server.WaitLog("l4.lookup.upstream")
}

func TestLookupRoutesTerminatedTLSByName(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue("a.test", "b.test", "c.test")
	directory := startDirectory(t, map[string]string{
		"a.test": upstreamRecord(harness.Listen(t, harness.Greet("A"))),
		"b.test": upstreamRecord(harness.Listen(t, harness.Greet("B"))),
	})
	server := harness.Serve(t, fmt.Sprintf("tls %s %s\n%sproxy {l4.lookup.upstream}",
		cert.CertFile, cert.KeyFile, directory.lookUp("{l4.tls.server_name}")))

	harness.Must(t, harness.Exchange(harness.DialTLS(t, server.Addr, ca.Client("a.test")), "hi", "Ahi"))
	harness.Must(t, harness.Exchange(harness.DialTLS(t, server.Addr, ca.Client("b.test")), "hi", "Bhi"))
	harness.DialTLS(t, server.Addr, ca.Client("c.test")).ExpectClosed()
}

func TestLookupAdmitsByAddress(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, startDirectory(t, map[string]string{"127.0.0.2": "{}"}).lookUp("{l4.conn.remote_ip}")+"reverse_echo")
	expectTurnedAway(t, server)

	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", server.Addr)
	harness.Must(t, err)
	harness.Must(t, harness.Exchange(harness.Wrap(t, conn), "ab", "ba"))
}

func TestLookupIsToldBothAddressesOfTheConnection(t *testing.T) {
	t.Parallel()
	asked := make(chan string, 1)
	service := startWebService(t, func(_ http.ResponseWriter, r *http.Request) { asked <- r.FormValue("key") })
	client := harness.Serve(t, service.lookUp("{l4.conn.remote_addr},{l4.conn.local_addr}")+"reverse_echo").Dial()
	harness.Must(t, harness.Exchange(client, "ab", "ba"))
	if got, want := <-asked, client.LocalAddr().String()+","+client.RemoteAddr().String(); got != want {
		t.Errorf("the service was told %q, want %q", got, want)
	}
}

func TestLookupCachesNoMoreAnswersThanCacheSize(t *testing.T) {
	t.Parallel()
	service := startWebService(t, respondWith(200, ""))
	server := harness.Serve(t, httpDirective("lookup", service.URL+"/{l4.conn.id}", "timeout 1m", "cache 1h", "cache_size 2")+"reverse_echo")
	for range 5 {
		expectAdmitted(t, server)
	}
	service.expectRequests(5)
	expectMetricLine(t, server.Caddy, `caddy_ioloop_lookup_cache_entries{service=%q} 2`, service.Listener.Addr())
}

func TestLookupAdmitsByClientCertificateAndVarsBranchesOnAField(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue()
	directory := startDirectory(t, map[string]string{"paid": `{"plan": {"name": "gold"}}`, "trial": `{"plan": {"name": "free"}}`})
	server := harness.Serve(t, fmt.Sprintf(`route {
		tls %s %s {
			connection_policy {
				client_auth {
					trust_pool file %s
				}
			}
		}
		%s
	}
	@gold vars {l4.lookup.plan.name} gold
	route @gold {
		proxy %s
	}
	reverse_echo`, cert.CertFile, cert.KeyFile, ca.File,
		directory.lookUp("{l4.tls.client.subject.common_name}"), harness.Listen(t, harness.Greet("gold:")).Addr))
	dialAs := func(name string) *harness.Conn {
		return harness.DialTLS(t, server.Addr, ca.Client("localhost", ca.Issue(name)))
	}

	harness.Must(t, harness.Exchange(dialAs("paid"), "ab", "gold:ab"))
	harness.Must(t, harness.Exchange(dialAs("trial"), "ab", "ba"))
	dialAs("revoked").ExpectClosed()
}

func TestLookupRequestKeepsItsShapeWhateverTheServerName(t *testing.T) {
	t.Parallel()
	service := startWebService(t, nil)
	server := harness.Serve(t, "@tls tls\nroute @tls {\n"+httpDirective("lookup",
		service.URL+"/names/{l4.tls.server_name}/route?name={l4.tls.server_name}&role=guest",
		"header X-Name <{l4.tls.server_name}>", "timeout 1m")+"reverse_echo\n}")
	sayHello := func(name string) <-chan error {
		ended := make(chan error, 1)
		go func() {
			_, err := harness.Connect(server.Addr, &tls.Config{ServerName: name, InsecureSkipVerify: true})
			ended <- err
		}()
		return ended
	}

	for _, name := range []string{"", "../admin", "a/../../b", "a\r\nx-admin: 1"} {
		harness.Receive(t, "the client to be closed", sayHello(name))
	}
	service.expectRequests(0)

	for _, name := range []string{"a&role=admin", "a/b?c#d", "@localhost:1/", "a b+%2e%2e%2f", "{env.x}"} {
		ended := sayHello(name)
		r := service.next()
		got := fmt.Sprint(r.Host, " ", strings.Count(r.RequestURI, "/"), " ", r.URL.Path, " ", r.URL.Query(), " ", r.Header["X-Name"])
		if want := fmt.Sprintf("%s 3 /names/%s/route map[name:[%[2]s] role:[guest]] [<%[2]s>]", service.Listener.Addr(), name); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		r.answer(403, "")
		harness.Receive(t, "the client to be closed", ended)
	}
}

func TestLookupRecipeRunsAsItStands(t *testing.T) {
	t.Parallel()
	page := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "lookup.md"))
	recipe := regexp.MustCompile("(?s)```caddyfile\n(.*?)```").FindStringSubmatch(page)[1]
	front := harness.FreeAddr(t)
	recipe = strings.ReplaceAll(recipe, "127.0.0.1:9443", front)
	for _, port := range []string{"9001", "9002", "9080"} { // only the ports change, so that tests can run together
		recipe = strings.ReplaceAll(recipe, ":"+port, ":"+harness.Port(harness.FreeAddr(t)))
	}
	caddy := harness.Start(t, recipe)
	dialAs := func(name string) *harness.Conn {
		harness.Eventually(t, "a certificate for "+name, func() bool {
			conn, err := harness.Connect(front, caddy.InternalClient(name))
			return err == nil && conn.Close() == nil
		})
		return harness.DialTLS(t, front, caddy.InternalClient(name))
	}

	harness.Must(t, harness.Exchange(dialAs("red.tenants.localhost"), "hello\n", "olleh\n"))
	harness.Must(t, harness.Exchange(dialAs("blue.tenants.localhost"), "hello\n", "hello\n"))
	dialAs("green.tenants.localhost").ExpectClosed()
}
