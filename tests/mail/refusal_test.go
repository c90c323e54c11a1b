//go:build linux

package mail_test

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAClientWithNoUpstreamLeftIsToldToTryLater(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"smtp": "421 ", "imap": "* BYE [UNAVAILABLE] ", "pop3": "-ERR [SYS/TEMP] ", "ldap": "\x0a\x01\x34", "postgres": "C57P03",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca, p := harness.NewCA(t), protocols[name]
			server := harness.Serve(t, "log\n"+route(p.handler, harness.TLSWithFiles(ca.Issue(), ""), proxyTo("", harness.FreeAddr(t))))
			client := p.ask(server.Dial()).StartTLS(ca.Client("localhost"))
			client.Send("command\r\n")
			if got := client.ReceiveAll(); !strings.Contains(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			client.Close()
			server.WaitLog(`"cause":"upstream_unavailable"`)
		})
	}
}

func TestAConfigThatWouldMakeAMailServerAnOpenRelayIsRefused(t *testing.T) {
	t.Parallel()
	const plain, handler = "proxy 10.0.0.25:587\n", "starttls smtp\n"
	with := func(option string) string { return "proxy 10.0.0.25:587 {\n" + option + "\n}\n" }
	validate := func(content string) error {
		return harness.Validate(t, harness.Appf("pool bare 10.0.0.25:587\npool told 10.0.0.25:587 {\nproxy_protocol v2\n}\n:587 {\n%s}", content))
	}
	for _, content := range []string{
		handler + plain,
		handler + with("proxy_protocol v1"),
		handler + "proxy pool bare\n",
		handler + "subroute {\n" + plain + "}\n",
		route(handler) + "@a tls sni a.test\nroute @a {\n" + plain + "}\n",
	} {
		harness.ExpectError(t, validate(content), "relay for it", "add proxy_protocol v2")
	}
	for _, content := range []string{
		handler + with("proxy_protocol v2"),
		handler + with("transparent"),
		handler + with("proxy_protocol off"),
		handler + "proxy pool told\n",
		"starttls imap\n" + plain,
		"@a remote_ip 10.0.0.1\nroute @a {\n" + handler + with("proxy_protocol v2") + "}\n" + route(plain),
	} {
		harness.Must(t, validate(content))
	}
}

func TestAGreetingThatRefusesOneClientDoesNotDemoteTheMailServer(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	greeter := func(name string) string {
		return harness.Listen(t, func(conn net.Conn) {
			header, err := proxyproto.Read(bufio.NewReader(conn))
			if err == nil && name == "first" && strings.HasPrefix(header.SourceAddr.String(), "192.0.2.1:") {
				io.WriteString(conn, "421 too many connections from you\r\n")
				return
			}
			harness.Greet(smtp.greeting + name)(conn)
		}).Addr
	}
	proxy := strings.Replace(proxyTo("", greeter("first"), greeter("other")), "off", "v2\nfail_duration 1h", 1)
	server := harness.Serve(t, route("proxy_protocol", smtp.handler, harness.TLSWithFiles(ca.Issue(), ""), proxy))
	for _, visit := range [][2]string{{"192.0.2.1", "other"}, {"192.0.2.2", "first"}} {
		client := server.Dial()
		client.Send(harness.ProxyHeaderFrom(visit[0]))
		smtp.ask(client).StartTLS(ca.Client("localhost")).Expect(visit[1])
	}
}

func TestAClientThatIsCutWhileTheGreetingIsAwaitedFreesItsUpstream(t *testing.T) {
	t.Parallel()
	ca, upstream := harness.NewCA(t), harness.Listen(t, nil)
	server := harness.Serve(t, route(smtp.handler, harness.TLSWithFiles(ca.Issue(), ""), proxyTo("", upstream.Addr)))
	client := smtp.ask(server.Dial()).StartTLS(ca.Client("localhost"))
	silent := upstream.Accept()
	client.Reset()
	silent.ExpectClosed()
	server.WaitMetric(0, "upstream_connections")
	if failures := server.Logs("is failing"); len(failures) > 0 {
		t.Errorf("the upstream was blamed: %v", failures)
	}
}
