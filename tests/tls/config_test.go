//go:build linux

package tls_test

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTLSPlaceholdersDescribeTheConnectionAndTheClient(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	alice := ca.Issue("alice", "alice.test", "192.0.2.7")
	key, err := alice.Leaf.PublicKey.(*ecdsa.PublicKey).Bytes()
	harness.Must(t, err)
	want := map[string]string{
		"server_name":                "db.test",
		"version":                    "tls1.2",
		"cipher_suite":               "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
		"proto":                      "imap",
		"resumed":                    "false",
		"ech":                        "false",
		"client.subject":             "CN=alice",
		"client.subject.common_name": "alice",
		"client.issuer":              "CN=ioloop test CA",
		"client.serial":              alice.Leaf.SerialNumber.String(),
		"client.fingerprint":         fmt.Sprintf("%x", sha256.Sum256(alice.Leaf.Raw)),
		"client.public_key":          fmt.Sprintf("%x", key),
		"client.san.dns_names":       "[alice alice.test]",
		"client.san.dns_names.1":     "alice.test",
		"client.san.ips.0":           "192.0.2.7",
	}
	var query strings.Builder
	for name := range want {
		fmt.Fprintf(&query, "&%s={l4.tls.%[1]s}", name)
	}
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range want {
			if got := r.FormValue(name); got != value {
				fmt.Fprintf(w, "%s is %q, want %q\n", name, got, value)
			}
		}
		io.WriteString(w, "checked")
	}))
	t.Cleanup(service.Close)

	server := harness.Serve(t, harness.TLSWithFiles(ca.Issue("db.test"), "connection_policy {\nalpn imap\n"+clientAuth(ca)+"}")+
		"fetch "+service.URL+"/?a=b"+query.String()+" {\nreply body\n}")
	config := ca.Client("DB.test", alice)
	config.NextProtos, config.MaxVersion = []string{"imap"}, tls.VersionTLS12
	config.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}
	if got := harness.DialTLS(t, server.Addr, config).ReceiveAll(); got != "checked" {
		t.Error(got)
	}
}

func TestTLSAndRoutingMistakesAreRefusedWithAdvice(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue()
	server := func(content string) string { return harness.Appf(":9000 {\n%s\n}", content) } // content starts on line 4
	policies := func(blocks ...string) string {
		return server(harness.TLSWithFiles(cert, "connection_policy {\n"+strings.Join(blocks, "\n}\nconnection_policy {\n")+"\n}"))
	}
	for name, test := range map[string]struct {
		config string
		want   []string
	}{
		"one argument":       {server("tls db.example.com"), []string{"Caddyfile:4", "automate <name>"}},
		"no file":            {server("tls none.pem none.key"), []string{"route default: tls", "none.pem", "no such file"}},
		"bad name":           {server("tls internal db.test:443"), []string{"db.test:443", "the name alone"}},
		"policy option":      {policies("alnp h2"), []string{"Caddyfile:6", "did you mean alpn?"}},
		"policy value":       {policies("protocols"), []string{"Caddyfile:6"}},
		"policy condition":   {policies("match sny a.test"), []string{"Caddyfile:6", "did you mean sni?"}},
		"unreachable policy": {policies("alpn h2", "match sni a.test"), []string{"connection_policy 2 cannot be reached"}},
		"nothing to select":  {policies("fallback_sni a.test"), []string{"nothing to choose"}},
		"way round client_auth": {
			policies("match sni db.test\n"+clientAuth(ca), ""), []string{"skip the client_auth of connection_policy 1"},
		},
		"way round by a name": {
			policies("match sni db.test\n"+clientAuth(ca), "match sni www.test"), []string{"skip the client_auth of connection_policy 1"},
		},
		"way round by a protocol": {
			policies("match alpn h2", clientAuth(ca)), []string{"skip the client_auth of connection_policy 2"},
		},
		"way round a not": {
			policies("match not sni www.test\n"+clientAuth(ca), ""), []string{"skip the client_auth of connection_policy 1"},
		},

		"no handshake":        {server("@a vars {l4.tls.proto} h2\nroute @a {\ntls\n}"), []string{"route a", "put the tls handler before it"}},
		"no hello":            {server("fetch http://a.test/{l4.tls.server_name}"), []string{"a tls matcher or handler"}},
		"no pattern":          {server("@a tls\nroute @a {\nfetch http://a.test/{tls.regexp.1}\n}"), []string{"sni_regexp"}},
		"no request":          {server("subroute {\nfetch http://a.test/{l4.http.host}\n}"), []string{"an http matcher"}},
		"no lookup":           {server("fetch http://a.test/{l4.lookup.id}"), []string{"the lookup handler"}},
		"no such field":       {server("tls\nfetch http://a.test/{l4.tls.client.san.phones}"), []string{"no placeholder"}},
		"nothing to wait for": {server("on_silence {\necho\n}\necho"), []string{"on_silence would never run"}},
		"silence too long":    {server("@a ssh\nroute @a\non_silence 3s"), []string{"under matching_timeout"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.ExpectError(t, harness.Validate(t, test.config), test.want...)
		})
	}
}

func TestValidateIssuesNoCertificate(t *testing.T) {
	t.Parallel()
	storage := t.TempDir()
	harness.Must(t, harness.Validate(t, harness.WithGlobalOptions("storage file_system "+storage, harness.Appf(":9000 {\ntls internal\n}"))))
	if _, err := os.Stat(filepath.Join(storage, "certificates")); !os.IsNotExist(err) {
		t.Errorf("the storage has certificates: %v", err)
	}
}

func TestIdleTLSConnectionKeepsNothingOfItsRouting(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	terminate := harness.TLSWithFiles(ca.Issue(), "connection_policy {\nalpn imap\n}")
	heapPerConnection := func(content string) int {
		const clients = 300
		address := harness.FreeAddr(t)
		server := harness.Start(t, harness.Appf("loops 1\n%s {\n%s\n}", address, content))
		first := harness.DialTLS(t, address, anyCertificate("db.test", "imap"))
		for range 2 { // the first message may come with the handshake, and then the loop has yet to make its buffer
			harness.Must(t, harness.Exchange(first, "SSH-", "SSH-"))
		}
		server.Heap() // a pool lets go at the second collection
		before := server.Heap()
		for range clients {
			client := harness.DialTLS(t, address, anyCertificate("db.test", "imap"))
			harness.Must(t, harness.Exchange(client, "SSH-", "SSH-"))
		}
		server.Heap()
		return (server.Heap() - before) / clients
	}
	direct := heapPerConnection(terminate + "echo")
	routed := heapPerConnection("@a tls {\nalpn imap\nremote_ip 127.0.0.1\n}\nroute @a {\n" + terminate + "}\n@b ssh\nroute @b {\necho\n}")
	t.Logf("bytes of heap per connection: %d, and %d after routing", direct, routed)
	if routed > direct+400 || direct > 9000 {
		t.Error("an idle connection keeps too much")
	}
}
