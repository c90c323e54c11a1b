//go:build linux

package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func serverWith(content string) string { return harness.Appf(":9000 {\n%s\n}", content) }

func policyWith(content string) string {
	return serverWith("tls {\nconnection_policy {\n" + content + "\n}\n}")
}

func TestValueThatCouldNeverWorkIsRefusedWithWhatToWrite(t *testing.T) {
	t.Parallel()
	serverJSON := func(content string) string { return `{"apps": {"ioloop": {"servers": {"a": {` + content + `}}}}}` }
	handlerJSON := func(content string) string {
		return serverJSON(`"listen": [":9000"], "routes": [{"handle": [{` + content + `}]}]`)
	}
	fetch := func(option string) string { return serverWith("fetch http://a.test/ {\n" + option + "\n}") }
	for _, test := range [][2]string{
		{serverWith("proxy tcp://10.0.0.1:80"), "write 10.0.0.1:80"},
		{serverWith("proxy https://a.test/"), "write a.test:443, and add tls"},
		{serverWith("proxy unix:/run/a.sock"), "write unix//run/a.sock"},
		{serverWith("proxy a.test:80;"), "by itself: a.test:80"},
		{serverWith("proxy 10.0.0.256:80"), "10.0.0.256 is not an IP address"},
		{serverWith("proxy 10.0.0.1:9000-9009"), "10.0.0.1:{l4.conn.local_port}"},
		{serverWith("proxy a.test:80 {\nlb_policy sticky x\n}"), `"sticky" is not a policy`},
		{serverWith("proxy a.test:80 {\nhealth_expect 'PONG'\n}"), `write "PONG"`},
		{harness.Appf("*:9000 {\n}"), "write :9000"},
		{harness.Appf("${HOST}:9000 {\n}"), "write {$HOST}"},
		{harness.Appf("0.0.0.0:9000 {\n}\n[::]:9000 {\n}"), "tcp4/ or tcp6/"},
		{fetch(`header Authorization "Bearer ${TOKEN}"`), "write {$TOKEN}"},
		{fetch("header X-Key $API_KEY"), "write {$API_KEY}"},
		{fetch("header Authorization 'Bearer 123'"), `write "Bearer 123"`},
		{fetch("header X-Key “abc”"), `write "abc"`},
		{fetch("max_body 1,5MB"), "max_body 64KiB"},
		{serverWith("lookup http://a.test/${TENANT}"), "write {$TENANT}"},
		{serverWith("lookup http://a.test,b.test/"), `"a.test,b.test" is not a host name`},
		{serverWith("lookup http://http://a.test/"), "is not a host name"},
		{serverWith("reverse_echo {\nexit 'bye'\n}"), `write "bye"`},
		{policyWith("alpn http2"), "write h2"},
		{policyWith("default_sni a.test:443"), "the name alone"},
		{serverJSON(`"listen": ":9000"`), `"listen" has a JSON string where a list belongs; write for example [":9000"]`},
		{handlerJSON(`"handler": "proxy", "upstreams": [{"dial": "host:1"}]`), `"dial" has a JSON string where a list belongs; write for example ["host:1"]`},
		{handlerJSON(`"handler": "fetch", "url": "http://a.test/", "headers": {"A": "b"}`), `["b"]`},
		{handlerJSON(`"handler": "fetch", "url": "http://a.test/", "max_body": "1MB"`), "where a whole number belongs"},
	} {
		t.Run(test[1], func(t *testing.T) {
			t.Parallel()
			harness.ExpectError(t, harness.Validate(t, test[0]), test[1])
		})
	}
}

func TestValueIsReadAsItWasMeant(t *testing.T) {
	t.Parallel()
	for _, test := range [][2]string{
		{harness.Appf(":9000,:9001 , unix//run/a,b, :9002 {\n}"), `"listen":[":9000",":9001","unix//run/a,b",":9002"]`},
		{serverWith("tls Internal a.test, b.test {\nautomate c.test,d.test\n}"), `"automate":["a.test","b.test","c.test","d.test"]`},
		{policyWith("alpn H2, http/1.1 MyOwn"), `"alpn":["h2","http/1.1","MyOwn"]`},
		{policyWith("default_sni A.test."), `"default_sni":"a.test"`},
		{serverWith("proxy unix//run/a, b.test:1,c.test:1"), `[{"dial":["unix//run/a"]},{"dial":["b.test:1"]},{"dial":["c.test:1"]}]`},
		{serverWith("reverse_echo {\nexit \"'$BYE'\"\nmax_bytes 1,500\n}"), `"exit":"'$BYE'","handler":"reverse_echo","max_bytes":1500`},
		{strings.ReplaceAll(serverWith("reverse_echo {\nexit bye\n}"), "\n", "\r\n"), `"exit":"bye"`},
	} {
		adapted, err := harness.Adapt(t, test[0])
		if err != nil || !strings.Contains(strings.Join(strings.Fields(adapted), ""), test[1]) {
			t.Errorf("%q gave %s and %v, want %s", test[0], adapted, err, test[1])
		}
	}
}

func TestValuesFromAnEnvironmentFileMayEndInACarriageReturn(t *testing.T) {
	t.Parallel()
	address := harness.UnixAddr(t)
	harness.Start(t, harness.Appf("{env.ADDRESS} {\nreverse_echo lines {\nexit {env.WORD}\n}\n}"), "ADDRESS="+address+"\r", "WORD=bye\r")
	client := harness.Dial(t, address)
	client.Send("bye\n")
	client.Expect("eyb\n")
	client.ExpectEOF()
}

func TestServerMayNameTheWildcardOfEachFamily(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		harness.Start(t, harness.Appf("0.0.0.0:9000 [::]:9000 [::1]:9001 :9001 {\nreverse_echo\n}"))
		for _, address := range []string{"127.0.0.1:9000", "[::1]:9000", "127.0.0.1:9001", "[::1]:9001"} {
			harness.Must(t, harness.Visit(address, nil, "ab", "ba"))
		}
	})
}

func TestSiteWithOnlyHTTP3LeavesItsTCPPortToAServer(t *testing.T) {
	t.Parallel()
	address, cert := harness.FreeAddr(t), harness.NewCA(t).Issue("site.test")
	config := func(protocols string) string {
		options := "auto_https disable_redirects\nservers {\nprotocols " + protocols + "\n}"
		return harness.WithGlobalOptions(options, harness.Appf("%s {\nreverse_echo\n}", address)) +
			fmt.Sprintf("https://site.test:%s {\nbind 127.0.0.1\ntls %s %s\n}\n", harness.Port(address), cert.CertFile, cert.KeyFile)
	}
	harness.ExpectError(t, harness.Validate(t, config("h1 h3")), "also used by Caddy's HTTP app")
	harness.Start(t, config("h3"))
	harness.Must(t, harness.Visit(address, nil, "ab", "ba"))
}
