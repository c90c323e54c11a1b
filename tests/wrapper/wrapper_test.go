package wrapper_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// echoForSSH makes every client wait for a matcher, and keeps those that speak SSH.
const echoForSSH = "matching_timeout 1h\n@ssh ssh\nroute @ssh {\necho\n}\n"

// A sharedSite is a site whose port the wrapper shares.
type sharedSite struct {
	*harness.Caddy
	t    *testing.T
	addr string
	tls  *tls.Config // nil for plain HTTP
	cert harness.Cert
}

func startSharedSite(t *testing.T, routes, site string) *sharedSite {
	t.Helper()
	s := &sharedSite{t: t, addr: harness.FreeAddr(t)}
	s.Caddy = harness.Start(t, s.config(routes, site))
	return s
}

func startSharedTLSSite(t *testing.T, routes, site string) *sharedSite {
	t.Helper()
	ca := harness.NewCA(t)
	s := &sharedSite{t: t, addr: harness.FreeAddr(t), cert: ca.Issue("site.test"), tls: ca.Client("site.test")}
	s.Caddy = harness.Start(t, s.config(routes, site))
	return s
}

func (s *sharedSite) config(routes, site string) string {
	scheme := "http://"
	if s.tls != nil {
		scheme, site = "https://site.test", fmt.Sprintf("tls %s %s\n%s", s.cert.CertFile, s.cert.KeyFile, site)
	}
	return fmt.Sprintf("{\nauto_https disable_redirects\nservers %s {\nlistener_wrappers {\nioloop {\n%s\n}\ntls\n}\n}\n}\n"+
		"%s:%s {\nbind 127.0.0.1\n%s\n}\n", s.addr, routes, scheme, harness.Port(s.addr), site)
}

// post makes a request on a new connection, which begins with preamble, and returns the answer's body.
func (s *sharedSite) post(preamble, body string) (string, error) {
	transport := &http.Transport{
		TLSClientConfig: s.tls.Clone(), ForceAttemptHTTP2: true, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := harness.Connect(s.addr, nil)
			if err == nil {
				_, err = io.WriteString(conn, preamble)
			}
			return conn, err
		},
	}
	url := "http://site.test"
	if s.tls != nil {
		url = "https://site.test"
	}
	response, err := (&http.Client{Transport: transport}).Post(url, "text/plain", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

func (s *sharedSite) expect(preamble, body, want string) {
	s.t.Helper()
	got, err := s.post(preamble, body)
	if harness.Must(s.t, err); got != want {
		s.t.Fatalf("the site answered %d bytes, %.100q; want %d, %.100q", len(got), got, len(want), want)
	}
}

// undecided returns a client that the wrapper has accepted, and whose request could still be SSH.
func (s *sharedSite) undecided() *harness.Conn {
	s.t.Helper()
	before := s.Metric("bytes_total", `direction="in"`)
	client := harness.Dial(s.t, s.addr)
	client.Send("S")
	s.WaitMetric(before+1, "bytes_total", `direction="in"`)
	return client
}

const restOfSearch = "EARCH / HTTP/1.0\r\n\r\n"

func expectPage(t *testing.T, client *harness.Conn, body string) {
	t.Helper()
	if got := client.ReceiveAll(); !strings.Contains(got, " 200 OK\r\n") || !strings.HasSuffix(got, "\r\n\r\n"+body) {
		t.Fatalf("got %q, want the page %q", got, body)
	}
}

func TestWrapperKeepsWhatMatchesAndGivesTheSiteEveryByteOfTheRest(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond {http.request.method}{http.request.body}")
	harness.Must(t, harness.Visit(site.addr, nil, "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))

	large := strings.Repeat("0123456789", 100_000)
	site.expect("", large, "POST"+large)

	dribbler := harness.Dial(t, site.addr)
	dribbler.Dribble("S" + restOfSearch)
	expectPage(t, dribbler, "SEARCH")

	hasty := harness.Dial(t, site.addr)
	hasty.Send("S" + restOfSearch)
	hasty.HalfClose()
	expectPage(t, hasty, "SEARCH")
	site.WaitMetric(3, "closes_total", `cause="handed_back"`)
}

func TestWrapperLeavesHTTP2AndTLSToTheSite(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	backend := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("db.test"), harness.Echo)
	site := startSharedTLSSite(t, "@db tls sni db.test\nroute @db {\nproxy "+backend.Addr+"\n}",
		`respond "{http.request.proto} {http.request.tls.server_name} {remote_host}"`)
	site.expect("", "", "HTTP/2.0 site.test 127.0.0.1")
	harness.Must(t, harness.Visit(site.addr, ca.Client("db.test"), "query", "query"))
}

func TestWrapperLeavesACMEChallengesToCaddy(t *testing.T) {
	t.Parallel()
	site := startSharedTLSSite(t, "@db tls sni db.test\nroute @db {\nclose\n}", "respond ok")
	validator := site.tls.Clone()
	validator.NextProtos = []string{"acme-tls/1"}
	if conn, err := harness.Connect(site.addr, validator); err == nil {
		conn.Close()
		t.Fatal("a challenge that nobody ordered was answered")
	}
	site.WaitLog("tls-alpn challenge", "site.test") // Caddy's solver has looked for it
}

func TestSiteSeesTheClientThatAProxyHeaderNames(t *testing.T) {
	t.Parallel()
	const routes = "@header proxy_protocol\nroute @header {\nproxy_protocol\n}\n" + echoForSSH
	const page = `respond "{remote} {http.request.local}"`
	for _, site := range []*sharedSite{startSharedSite(t, routes, page), startSharedTLSSite(t, routes, page)} {
		site.expect(harness.BinaryProxyHeader, "", "192.0.2.1:1000 192.0.2.255:443")
		site.expect(harness.ProxyHeaderFrom("2001:db8::1"), "", "[2001:db8::1]:1000 [2001:db8::ffff]:443")
	}
}

func TestWrapperSharesAUnixSocket(t *testing.T) {
	t.Parallel()
	address := harness.UnixAddr(t)
	config := fmt.Sprintf("{\nservers {\nlistener_wrappers {\nioloop {\n%s}\n}\n}\n}\nhttp:// {\nbind %s\nrespond ok\n}\n", echoForSSH, address)
	caddy := harness.Start(t, config)
	client := harness.Dial(t, address)
	client.Send("S")
	caddy.WaitMetric(1, "connections_open")
	caddy.Reload(config)
	client.Send(restOfSearch)
	expectPage(t, client, "ok")
	harness.Must(t, harness.Visit(address, nil, "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))
}

func TestWrapperOnAWildcardAddressServesBothFamilies(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		harness.Start(t, "{\nservers :8080 {\nlistener_wrappers {\nioloop {\n"+echoForSSH+"}\n}\n}\n}\nhttp://:8080 {\nrespond {remote_host}\n}\n")
		for _, ip := range []string{"127.0.0.1", "::1"} {
			client := harness.Dial(t, net.JoinHostPort(ip, "8080"))
			client.Send("S" + restOfSearch)
			expectPage(t, client, ip)
		}
	})
}

func TestWrappersOnOnePortKeepToTheirOwnAddresses(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		config := "{\nservers {\nlistener_wrappers {\nioloop {\n" + echoForSSH + "}\n}\n}\n}\n"
		for _, bind := range []string{"127.0.0.2", "tcp4/0.0.0.0", "tcp6/[::]"} {
			config += fmt.Sprintf("http://:8080 {\nbind %s\nrespond %[1]s\n}\n", bind)
		}
		caddy := harness.Start(t, config)
		for range 8 { // Caddy sets up its servers in a random order
			for ip, bind := range map[string]string{"127.0.0.2": "127.0.0.2", "127.0.0.1": "tcp4/0.0.0.0", "::1": "tcp6/[::]"} {
				client := harness.Dial(t, net.JoinHostPort(ip, "8080"))
				client.Send("S" + restOfSearch)
				expectPage(t, client, bind)
			}
			caddy.Reload(config)
		}
	})
}

func TestConnectionWhoseTLSWasTerminatedDoesNotGoBack(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue()
	site := startSharedSite(t, "log\ntls "+cert.CertFile+" "+cert.KeyFile, "respond ok")
	harness.DialTLS(t, site.addr, ca.Client("localhost")).ExpectEOF()
	site.WaitLog(`"cause":"no_route"`, "cannot go back")
}

func TestStallingClientNeverReachesTheSite(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, strings.Replace(echoForSSH, "1h", "50ms", 1), "respond ok")
	client := harness.Dial(t, site.addr)
	client.Send("S")
	client.ExpectClosed()
	site.WaitMetric(1, "closes_total", `cause="matching_timeout"`)
}

func TestConnectionBeingMatchedDuringAReloadReachesTheNewSite(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond old")
	web, ssh := site.undecided(), site.undecided()
	for range 3 {
		site.Reload(site.config("close", "respond new"))
	}
	web.Send(restOfSearch)
	expectPage(t, web, "new")
	harness.Must(t, harness.Exchange(ssh, "SH-2.0-x\r\n", "SSH-2.0-x\r\n"))
}

func TestConnectionBeingMatchedWhenTheWrapperIsRemovedIsClosedAndLogged(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, "log\n"+echoForSSH, "respond old")
	web := site.undecided()
	site.Reload("{\n}\n")
	web.Send(restOfSearch)
	web.ExpectClosed()
	site.WaitLog(`"cause":"no_route"`, "no longer has the listener wrapper")
}

func TestWrapperOfAFailedConfigNeverServes(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond ok")
	waiting := site.undecided()
	newAddress := harness.FreeAddr(t)
	bad := strings.Replace(site.config("close", "respond bad"), "servers "+site.addr, "servers", 1) +
		fmt.Sprintf("http://:%s {\nbind 127.0.0.1\n}\n", harness.Port(newAddress))
	bad = harness.WithGlobalOptions("ioloop {\n"+harness.Listen(t, nil).Addr+"\n}", bad)

	storm := harness.StartStorm(t, 8, func() error {
		if got, _ := site.post("", ""); got == "bad" {
			return errors.New("the failed config's site answered")
		}
		return nil
	})
	for range 20 {
		storm.Await(10)
		harness.ExpectError(t, site.TryReload(bad), "address already in use")
	}
	storm.Stop()
	if refused := site.Metric("closes_total", `cause="refused"`); refused > 0 {
		t.Errorf("the failed config's route took %v connections", refused)
	}
	harness.ExpectRefused(t, newAddress)
	waiting.Send(restOfSearch)
	expectPage(t, waiting, "ok")
}

func TestWrapperHoldsOneDescriptorForAKeptConnectionAndNoneAfterwards(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond ok")
	before := site.Descriptors()
	const each = 20
	var kept []*harness.Conn
	for range each {
		site.undecided().Reset()
		site.expect("", "", "ok")
		kept = append(kept, harness.Dial(t, site.addr))
		harness.Must(t, harness.Exchange(kept[len(kept)-1], "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))
	}
	harness.Eventually(t, "one descriptor a connection", func() bool { return site.Descriptors() <= before+each })
	for _, client := range kept {
		client.Close()
	}
	harness.Eventually(t, "the descriptors to be closed", func() bool { return site.Descriptors() <= before })
}

func TestWrapperAcceptsAgainAfterDescriptorsRanOut(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond ok")
	before := site.Descriptors()
	site.LimitDescriptors(before + 5)
	var crowd []*harness.Conn
	for range 20 {
		crowd = append(crowd, harness.Dial(t, site.addr))
	}
	site.WaitLog("too many open files")
	site.LimitDescriptors(before + 100)
	for _, client := range crowd {
		client.Send("S" + restOfSearch)
		expectPage(t, client, "ok")
	}
}

func TestShutdownDelayKeepsASharedPortOpen(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond ok")
	site.Reload(harness.WithGlobalOptions("shutdown_delay 1h", site.config(echoForSSH, "respond {http.shutting_down}")))
	site.Signal(syscall.SIGTERM)
	site.WaitLog("shutdown scheduled")
	site.expect("", "", "true")
	harness.Must(t, harness.Visit(site.addr, nil, "SSH-2.0-x\r\n", "SSH-2.0-x\r\n"))
}

func TestWrapperInTheWrongPlaceIsRefused(t *testing.T) {
	t.Parallel()
	for wrappers, advice := range map[string]string{
		"ioloop":                        "add the line tls after ioloop's block",
		"http_redirect\ntls\nioloop":    "put ioloop first",
		"proxy_protocol\nioloop\ntls":   "route { proxy_protocol }",
		"ioloop\nioloop\ntls":           "put all its routes in one block",
		"ioloop :443\ntls":              "takes no arguments here",
		"ioloop {\necho\nclose\n}\ntls": "server :443: route default: close comes after echo",
	} {
		config := "{\nservers :443 {\nlistener_wrappers {\n" + wrappers + "\n}\n}\n}\nsite.example.com {\n}\n"
		harness.ExpectError(t, harness.Validate(t, config), advice)
	}
}
