//go:build linux

package tls_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// anyCertificate is a client that asks for serverName, or for none, and believes what it gets.
func anyCertificate(serverName string, protocols ...string) *tls.Config {
	return &tls.Config{ServerName: serverName, NextProtos: protocols, InsecureSkipVerify: true}
}

func expectTLSEcho(t *testing.T, address string, config *tls.Config) tls.ConnectionState {
	t.Helper()
	client := harness.Dial(t, address).StartTLS(config)
	client.Send("hello")
	client.Expect("hello")
	return client.TLS()
}

// expectTLSRefused goes on to a read, since a TLS 1.3 client finishes before the server has judged its certificate.
func expectTLSRefused(t *testing.T, address string, config *tls.Config) {
	t.Helper()
	if err := harness.Exchange(tls.Client(harness.Dial(t, address), config), "hello", "hello"); err == nil || os.IsTimeout(err) {
		t.Errorf("a client that asked for %q got error %v, want it refused", config.ServerName, err)
	}
}

func expectHandshakes(t *testing.T, caddy *harness.Caddy, outcome string, n int) {
	t.Helper()
	line := fmt.Sprintf("caddy_ioloop_tls_handshakes_total{outcome=%q} %d\n", outcome, n)
	harness.Eventually(t, line, func() bool { return strings.Contains(caddy.Get("/metrics"), line) })
}

// withSite adds an HTTPS site on a port of its own.
func withSite(t *testing.T, caddyfile, name, content string) (config, address string) {
	address = harness.FreeAddr(t)
	site := fmt.Sprintf("https://%s:%s {\nbind 127.0.0.1\n%s\n}\n", name, harness.Port(address), content)
	return harness.WithGlobalOptions("auto_https disable_redirects", caddyfile) + site, address
}

func TestTLSInternalServesItsDefaultNamesFromTheFirstMoment(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "tls internal\necho")
		expectTLSEcho(t, server.Addr, server.InternalClient("localhost"))
		expectTLSEcho(t, server.Addr, anyCertificate(""))
		if transport != harness.Unix {
			expectTLSEcho(t, server.Addr, server.InternalClient("127.0.0.1"))
		}
		server.Reload(server.Config("tls internal DB.example.test *.wild.test\necho"))
		expectTLSEcho(t, server.Addr, server.InternalClient("db.example.test"))
		expectTLSEcho(t, server.Addr, server.InternalClient("any.wild.test"))
	})
}

func TestTLSAutomatesAPrivateNameWithCaddysOwnCA(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, harness.TLSWithFiles(ca.Issue("file.test"), "automate db.internal")+"echo")
	expectTLSEcho(t, server.Addr, server.InternalClient("db.internal"))
	expectTLSEcho(t, server.Addr, ca.Client("file.test"))
}

func TestTLSUsesTheCertificateOfASite(t *testing.T) {
	t.Parallel()
	ca, address := harness.NewCA(t), harness.FreeAddr(t)
	cert := ca.Issue("site.test")
	config, _ := withSite(t, harness.Appf("%s {\ntls\necho\n}", address), "site.test", "tls "+cert.CertFile+" "+cert.KeyFile)
	harness.Start(t, config)
	expectTLSEcho(t, address, ca.Client("site.test"))
	harness.Must(t, expectTLSEcho(t, address, anyCertificate("")).PeerCertificates[0].VerifyHostname("site.test"))
}

func TestTLSOnASitesPortUsesItsCertificateAndLeavesItTheRest(t *testing.T) {
	t.Parallel()
	ca, address := harness.NewCA(t), harness.FreeAddr(t)
	cert := ca.Issue("site.test")
	harness.Start(t, fmt.Sprintf(`{
		auto_https disable_redirects
		servers %s {
			listener_wrappers {
				ioloop {
					@mail tls alpn imap
					route @mail {
						tls
						echo
					}
				}
				tls
			}
		}
	}
	https://site.test:%s {
		bind 127.0.0.1
		tls %s %s
	}`, address, harness.Port(address), cert.CertFile, cert.KeyFile))
	harness.Must(t, expectTLSEcho(t, address, anyCertificate("", "imap")).PeerCertificates[0].VerifyHostname("site.test"))
	site := harness.DialTLS(t, address, ca.Client("site.test"))
	harness.Must(t, harness.Exchange(site, firstbytes.HTTP1("site.test", "/"), "HTTP/1.1 200"))
}

func TestSlowCertificateDelaysNoOtherConnection(t *testing.T) {
	t.Parallel()
	source, address := harness.Listen(t, nil), harness.FreeAddr(t)
	caddy := harness.Start(t, fmt.Sprintf(`{"apps": {
		"tls": {"automation": {"policies": [{
			"subjects": ["slow.test"], "issuers": [{"module": "internal"}], "get_certificate": [{"via": "http", "url": "http://%s/"}]
		}]}},
		"ioloop": {"loops": 1, "servers": {"a": {"listen": [%q], "routes": [{"handle": [
			{"handler": "tls", "internal": true, "handshake_timeout": "10m"}, {"handler": "echo"}
		]}]}}}
	}}`, source.Addr, address))
	waiting := harness.Dial(t, address)
	waiting.Send(firstbytes.Hello("slow.test"))
	source.Accept()
	expectTLSEcho(t, address, anyCertificate("localhost"))

	waiting.Reset()
	expectHandshakes(t, caddy, "failed", 1)
}

func TestTLSFilesStayOutOfTheSitesCertificates(t *testing.T) {
	t.Parallel()
	ours, sites, address := harness.NewCA(t), harness.NewCA(t), harness.FreeAddr(t)
	cert := sites.Issue("site.test")
	app := harness.Appf("%s {\n%secho\n}", address, harness.TLSWithFiles(ours.Issue("site.test"), ""))
	config, siteAddress := withSite(t, app, "site.test", "tls "+cert.CertFile+" "+cert.KeyFile)
	harness.Start(t, config)
	expectTLSEcho(t, address, ours.Client("site.test"))
	harness.DialTLS(t, siteAddress, sites.Client("site.test"))
}

func TestTLSFilesAreReadAgainOnAForcedReload(t *testing.T) {
	t.Parallel()
	before, after := harness.NewCA(t), harness.NewCA(t)
	cert, renewed := before.Issue(), after.Issue()
	content := harness.TLSWithFiles(cert, "") + "echo"
	server := harness.Serve(t, content)
	open := harness.DialTLS(t, server.Addr, before.Client("localhost"))
	expectHandshakes(t, server.Caddy, "completed", 1)

	harness.Must(t, os.Rename(renewed.CertFile, cert.CertFile))
	harness.ExpectError(t, server.TryReload(server.Config(content)), "does not match")
	harness.Must(t, os.Rename(renewed.KeyFile, cert.KeyFile))
	server.Reload(server.Config(content))

	expectTLSEcho(t, server.Addr, after.Client("localhost"))
	harness.Must(t, harness.Exchange(open, "still here", "still here"))
	expectHandshakes(t, server.Caddy, "completed", 2)
}

func TestTLSUsesARenewedCertificateAtOnce(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	harness.Start(t, fmt.Sprintf(`{"apps": {
		"tls": {"automation": {"renew_interval": "200ms", "policies": [{"issuers": [{"module": "internal", "lifetime": "2s"}]}]}},
		"ioloop": {"servers": {"a": {"listen": [%q], "routes": [{"handle": [
			{"handler": "tls", "automate": ["db.internal"]}, {"handler": "echo"}
		]}]}}}
	}}`, address))
	first := expectTLSEcho(t, address, anyCertificate("")).PeerCertificates[0]
	harness.Eventually(t, "another certificate", func() bool {
		return !expectTLSEcho(t, address, anyCertificate("db.internal")).PeerCertificates[0].Equal(first)
	})
}

func TestTLSLogsAMissingCertificateWithoutFlooding(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "tls internal a.test b.test\necho")
	const clients = 100
	began := time.Now()
	expectTLSRefused(t, server.Addr, anyCertificate("")) // which of the two is not for us to guess
	for i := range clients - 1 {
		expectTLSRefused(t, server.Addr, anyCertificate(fmt.Sprintf("other%d.test", i)))
	}
	expectHandshakes(t, server.Caddy, "no_certificate", clients)
	server.WaitLog("no certificate for a TLS client", `"server_name":"other0.test"`)
	windows := 1 + int(time.Since(began)/(10*time.Second))
	server.Stop()
	if n := len(server.Logs("no certificate")); n > 11*windows {
		t.Errorf("%d log entries for %d clients", n, clients)
	}
}

func TestTLSAgreesOnlyToAProtocolThatTheConfigNames(t *testing.T) {
	t.Parallel()
	cert := harness.NewCA(t).Issue()
	server := harness.Serve(t, fmt.Sprintf(`
		@named tls sni named.test
		route @named {
			%s
			echo
		}
		@never {
			tls alpn smtp
			vars {l4.tls.server_name} never.test
		}
		@matched tls alpn imap pop3
		route @never @matched {
			%s
			echo
		}
		%[2]s
		echo`, harness.TLSWithFiles(cert, "connection_policy {\nalpn h2 mqtt\n}"), harness.TLSWithFiles(cert, "")))

	for _, test := range []struct{ name, offered, want string }{
		{"other.test", "h2 http/1.1", ""},
		{"other.test", "postgresql", ""},
		{"other.test", "smtp", ""},
		{"other.test", "smtp pop3", "pop3"},
		{"other.test", "pop3 imap", "imap"},
		{"named.test", "mqtt h2", "h2"},
		{"named.test", "mqtt", "mqtt"},
		{"named.test", "acme-tls/1 other", ""},
		{"named.test", "", ""},
	} {
		state := expectTLSEcho(t, server.Addr, anyCertificate(test.name, strings.Fields(test.offered)...))
		if state.NegotiatedProtocol != test.want {
			t.Errorf("%s with %q: agreed %q, want %q", test.name, test.offered, state.NegotiatedProtocol, test.want)
		}
	}
}

func clientAuth(ca *harness.CA) string {
	return "client_auth {\ntrust_pool file " + ca.File + "\n}\n"
}

func TestTLSClientAuthCannotBeSkippedByAnotherName(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	policy := "connection_policy {\nmatch {\nsni_regexp ^[a-z]{2}\\.test$\n}\ndefault_sni db.test\n" + clientAuth(ca) + "}"
	server := harness.Serve(t, harness.TLSWithFiles(ca.Issue("db.test"), policy)+"echo")

	for _, name := range []string{"db.test", "DB.test", ""} {
		config := anyCertificate(name)
		expectTLSRefused(t, server.Addr, config)
		config.Certificates = []tls.Certificate{harness.NewCA(t).Issue("mallory").Certificate}
		expectTLSRefused(t, server.Addr, config)
		config.Certificates = []tls.Certificate{ca.Issue("alice").Certificate}
		expectTLSEcho(t, server.Addr, config)
	}
	expectTLSRefused(t, server.Addr, anyCertificate("other.test"))
	expectHandshakes(t, server.Caddy, "failed", 6)
	expectHandshakes(t, server.Caddy, "refused", 1)
}

func TestTLSClientAuthMayDependOnTheAddress(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	policies := func(first, second string) string {
		return harness.TLSWithFiles(ca.Issue(), "connection_policy {\n"+first+"}\nconnection_policy {\n"+second+"}") + "echo"
	}
	server := harness.Serve(t, policies("match remote_ip 127.0.0.1\n", clientAuth(ca)))
	expectTLSEcho(t, server.Addr, anyCertificate(""))
	server.Reload(server.Config(policies("match not remote_ip 192.0.2.1\n"+clientAuth(ca), "")))
	expectTLSRefused(t, server.Addr, anyCertificate(""))
}

func TestTLSPoliciesAreTriedInOrder(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, harness.TLSWithFiles(harness.NewCA(t).Issue(), `
		connection_policy {
			match sni dropped.test
			drop
		}
		connection_policy {
			match {
				alpn old
				remote_ip 127.0.0.1
			}
			protocols tls1.2 tls1.2
		}
		connection_policy`)+"echo")
	expectTLSRefused(t, server.Addr, anyCertificate("Dropped.test"))
	old := expectTLSEcho(t, server.Addr, anyCertificate("a.test", "old"))
	if current := expectTLSEcho(t, server.Addr, anyCertificate("a.test")); old.Version != tls.VersionTLS12 || current.Version != tls.VersionTLS13 {
		t.Errorf("got versions %x and %x", old.Version, current.Version)
	}
}

// The challenge is put where another instance that shares the storage would have left it.
func TestTLSAnswersAnACMEChallengeAndThenCloses(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, harness.TLSWithFiles(ca.Issue(), "connection_policy {\n"+clientAuth(ca)+"}")+"echo")
	tokens := filepath.Join(server.Home, ".local/share/caddy/acme/acme-v02.api.letsencrypt.org-directory/challenge_tokens")
	harness.Must(t, os.MkdirAll(tokens, 0o700))
	const challenge = `{"type": "tls-alpn-01", "token": "t", "keyAuthorization": "t.k", "identifier": {"type": "dns", "value": "db.example.com"}}`
	harness.Must(t, os.WriteFile(filepath.Join(tokens, "db.example.com.json"), []byte(challenge), 0o600))

	client := harness.DialTLS(t, server.Addr, anyCertificate("db.example.com", "acme-tls/1"))
	harness.Must(t, client.TLS().PeerCertificates[0].VerifyHostname("db.example.com"))
	client.ExpectEOF()
	expectHandshakes(t, server.Caddy, "acme_challenge", 1)
}

func TestTLSSessionsResume(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, "route {\n"+harness.TLSWithFiles(ca.Issue(), "")+"}\n@resumed vars {l4.tls.resumed} true\nroute @resumed {\nreverse_echo\n}\necho")
	config := ca.Client("localhost")
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	expectTLSEcho(t, server.Addr, config)
	harness.Must(t, harness.Exchange(harness.DialTLS(t, server.Addr, config), "hello", "olleh"))
	expectHandshakes(t, server.Caddy, "resumed", 1)
}

func TestTLSHandshakeTimeoutEndsOnlyUnfinishedHandshakes(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		server := transport.Serve(t, harness.TLSWithFiles(ca.Issue(), "handshake_timeout 3s")+"echo")
		finished := harness.DialTLS(t, server.Addr, ca.Client("localhost"))
		silent, partial, unanswering := server.Dial(), server.Dial(), server.Dial()
		partial.Send(firstbytes.Hello("localhost")[:50])
		unanswering.Send(firstbytes.Hello("localhost"))

		silent.ExpectClosed()
		partial.ExpectClosed()
		expectHandshakes(t, server.Caddy, "timeout", 3)
		harness.Must(t, harness.Exchange(finished, "later", "later"))
	})
}

// corked holds back all but the first write so that data can leave with the end of the handshake.
type corked struct {
	net.Conn
	started bool
	held    []byte
}

func (c *corked) Write(p []byte) (int, error) {
	if !c.started {
		c.started = true
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func TestTLSDataThatComesWithTheHandshakeIsRouted(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		server := transport.Serve(t, "route {\n"+harness.TLSWithFiles(ca.Issue(), "")+"}\n@ssh ssh\nroute @ssh {\necho\n}")
		socket := &corked{Conn: server.Dial()}
		client := tls.Client(socket, ca.Client("localhost"))
		_, err := client.Write([]byte(firstbytes.SSH))
		harness.Must(t, err)
		socket.Conn.Write(socket.held)
		harness.Wrap(t, client).Expect(firstbytes.SSH)
	})
}
