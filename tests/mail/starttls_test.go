//go:build linux

// Package mail_test is about protocols that begin in the clear and then ask for TLS.
package mail_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	oidStartTLS  = "1.3.6.1.4.1.1466.20037"
	ldapRequest  = "\x30\x1d\x02\x01\x01\x77\x18\x80\x16" + oidStartTLS
	ldapResponse = "\x30\x24\x02\x01\x01\x78\x1f\x0a\x01\x00\x04\x00\x04\x00\x8a\x16" + oidStartTLS
)

// A protocol is the script of a client that asks the handler for TLS, and of an upstream that is asked.
type protocol struct {
	handler, option string
	greeted         string // by the handler
	request, agreed string
	greeting        string   // of the upstream
	asked           []string // what the upstream expects and answers, in turn
}

var protocols = map[string]protocol{
	"smtp": {
		"starttls smtp {\nhostname mail.test\n}", "starttls smtp", "220 mail.test ESMTP\r\n",
		"EHLO a\r\nSTARTTLS\r\n", "250-mail.test\r\n250 STARTTLS\r\n220 2.0.0 Ready to start TLS\r\n",
		"220-one\r\n220 two\r\n",
		[]string{"EHLO localhost\r\n", "250-up\r\n250 STARTTLS\r\n", "STARTTLS\r\n", "220 go\r\n"},
	},
	"imap": {
		"starttls imap {\nhostname mail.test\n}", "starttls imap", "* OK [CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED] mail.test ready\r\n",
		"a STARTTLS\r\n", "a OK Begin TLS negotiation now\r\n",
		"* OK up\r\n",
		[]string{"tls STARTTLS\r\n", "tls OK go\r\n"},
	},
	"pop3": {
		"starttls pop3 {\nhostname mail.test\n}", "starttls pop3", "+OK mail.test ready\r\n",
		"STLS\r\n", "+OK Begin TLS negotiation\r\n",
		"+OK up\r\n",
		[]string{"STLS\r\n", "+OK go\r\n"},
	},
	"ldap":     {"starttls ldap", "starttls ldap", "", ldapRequest, ldapResponse, "", []string{ldapRequest, ldapResponse}},
	"postgres": {"postgres_tls", "postgres_tls", "", pgwire.SSLRequest, "S", "", []string{pgwire.SSLRequest, "S"}},
}

var smtp = protocols["smtp"]

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	for name, p := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// ask brings a client to the point at which it begins its handshake.
func (p protocol) ask(client *harness.Conn) *harness.Conn {
	client.Expect(p.greeted)
	client.Send(p.request)
	client.Expect(p.agreed)
	return client
}

// agree is an upstream's side up to its handshake. It reports whether it was asked as it should be.
func (p protocol) agree(conn net.Conn) bool {
	io.WriteString(conn, p.greeting)
	for turn := range slices.Chunk(p.asked, 2) {
		got := make([]byte, len(turn[0]))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != turn[0] {
			return false
		}
		io.WriteString(conn, turn[1])
	}
	return true
}

// afterRequest is an upstream that has to be asked for TLS, and then echoes.
func (p protocol) afterRequest(config *tls.Config) func(net.Conn) {
	return func(conn net.Conn) {
		if p.agree(conn) {
			harness.Echo(tls.Server(conn, config))
		}
	}
}

// proxyTo has upstreams that are tried in order, each with the same options.
func proxyTo(options string, addresses ...string) string {
	text := "proxy {\nlb_policy first\nproxy_protocol off\n"
	for _, address := range addresses {
		text += "upstream " + address + " {\n" + options + "\n}\n"
	}
	return text + "}\n"
}

func route(handlers ...string) string { return "route {\n" + strings.Join(handlers, "\n") + "\n}\n" }

func TestAClientWhoseTLSEndsHereGetsNoSecondGreeting(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		ca := harness.NewCA(t)
		trust := "tls_trust_pool file " + ca.File
		upstreams := map[string][2]string{
			"plain.test":    {harness.Listen(t, harness.Greet(p.greeting)).Addr, ""},
			"implicit.test": {harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), harness.Greet(p.greeting)).Addr, trust},
			"asked.test":    {harness.Listen(t, p.afterRequest(ca.Server())).Addr, trust + "\n" + p.option},
		}
		config := route(p.handler, harness.TLSWithFiles(ca.Issue(slices.Collect(maps.Keys(upstreams))...), ""))
		for name, u := range upstreams {
			config += fmt.Sprintf("@%s vars {l4.tls.server_name} %[1]s\nroute @%[1]s {\n%s}\n", name, proxyTo(u[1], u[0]))
		}
		server := harness.Serve(t, config)
		for name := range upstreams {
			if err := harness.Exchange(p.ask(server.Dial()).StartTLS(ca.Client(name)), "command", "command"); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestTLSPassesThroughByNameToTheUpstreamsOwnCertificate(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		ca := harness.NewCA(t)
		config := route(p.handler)
		for name, proxy := range map[string]string{
			"a.test":      proxyTo("", harness.Listen(t, p.afterRequest(ca.Server("a.test"))).Addr),
			"b.test":      proxyTo("", harness.Listen(t, p.afterRequest(ca.Server("b.test"))).Addr),
			"direct.test": proxyTo("starttls off", harness.ListenOn(t, harness.FreeAddr(t), ca.Server("direct.test"), harness.Echo).Addr),
		} {
			config += fmt.Sprintf("@%s tls sni %[1]s\nroute @%[1]s {\n%s}\n", name, proxy)
		}
		server := harness.Serve(t, config)
		for _, name := range []string{"a.test", "b.test", "direct.test"} {
			if err := harness.Exchange(p.ask(server.Dial()).StartTLS(ca.Client(name)), "command", "command"); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestAPostgreSQLClientThatBeginsWithTLSReachesItsUpstreamWithNoRequest(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server(), harness.Echo)
	server := harness.Serve(t, "postgres_tls\nproxy "+upstream.Addr)
	harness.Must(t, harness.Visit(server.Addr, ca.Client("localhost"), "query", "query"))
}

func TestAMirrorOfDecryptedInputIsNotAskedForTLS(t *testing.T) {
	t.Parallel()
	ca, p := harness.NewCA(t), protocols["postgres"]
	mirror := harness.Listen(t, nil)
	server := harness.Serve(t, route(p.handler, harness.TLSWithFiles(ca.Issue(), ""), "tee {\nproxy "+mirror.Addr+"\n}", "echo"))
	p.ask(server.Dial()).StartTLS(ca.Client("localhost")).Send("query")
	mirror.Accept().Expect("query")
}

func TestAClientThatHasHadNoGreetingGetsTheUpstreams(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		ca, want := harness.NewCA(t), p.greeting
		p.greeting = strings.Replace(p.greeting, "* OK", "* OK [CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED]", 1)
		upstream := harness.Listen(t, p.afterRequest(ca.Server()))
		client := harness.Serve(t, proxyTo(p.option+"\ntls_trust_pool file "+ca.File, upstream.Addr)).Dial()
		client.Expect(want)
		harness.Must(t, harness.Exchange(client, "command", "command"))
	})
}

func TestAnUpstreamThatRefusesOrCheatsIsAFailedDial(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	var addresses []string
	reasons := map[string]string{}
	for reason, handle := range map[string]func(net.Conn){
		`421 busy`:                   harness.Greet("421 busy\r\n"),
		"closed before the greeting": func(net.Conn) {},
		"the greeting did not come: ": func(conn net.Conn) {
			io.WriteString(conn, "220-wait\r\n")
			time.Sleep(100 * time.Millisecond)
			harness.Reset(conn)
		},
		"did not come within 1s":         harness.Echo,
		"454 no":                         harness.Greet("220 a\r\n250 a\r\n454 no\r\n"),
		"followed by bytes in the clear": harness.Greet("220 a\r\n250 a\r\n220 go\r\n250 AUTH PLAIN\r\n"),
	} {
		address := harness.Listen(t, handle).Addr
		addresses, reasons[address] = append(addresses, address), reason
	}
	addresses = append(addresses, harness.Listen(t, smtp.afterRequest(ca.Server())).Addr)
	proxy := strings.Replace(proxyTo("", addresses...), "lb_policy", "dial_timeout 1s\nlb_policy", 1)
	server := harness.Serve(t, route(smtp.handler, proxy))
	harness.Must(t, harness.Exchange(smtp.ask(server.Dial()).StartTLS(ca.Client("localhost")), "command", "command"))
	for address, reason := range reasons {
		server.WaitLog("upstream "+address+" is failing", reason)
	}
}

func TestBytesInTheClearAfterTheRequestReachNobody(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	server := harness.Serve(t, "log\n"+route(smtp.handler, proxyTo("starttls off", upstream.Addr)))
	together := server.Dial()
	together.Send(smtp.request + "MAIL FROM:<a@b.test>\r\n")
	together.Expect(smtp.greeted + smtp.agreed)
	together.ExpectEOF()
	later := smtp.ask(server.Dial())
	later.Send("MAIL FROM:<a@b.test>\r\n")
	later.ExpectEOF()
	harness.Eventually(t, "both closes", func() bool { return len(server.Logs(`"cause":"bad_input"`, "bytes in the clear")) == 2 })
	if upstream.Accepted() > 0 {
		t.Error("the upstream was dialled")
	}
}

func TestAClientThatStallsFloodsOrSendsJunkGetsTheProtocolsError(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "log\nstarttls smtp {\ntimeout 1s\n}\necho")
	for input, want := range map[string][2]string{
		"EHLO":                              {"did not begin within 1s", "handshake_timeout"},
		strings.Repeat("NOOP\r\n", 100_000): {"over 20 commands", "bad_input"},
		strings.Repeat("x", 1<<20):          {"over 4096 bytes", "too_large"},
		"\x16\x03\x01":                      {"without asking", "bad_input"},
	} {
		client := server.Dial()
		client.Send(input)
		lines := strings.Split(strings.TrimSpace(client.ReceiveAll()), "\r\n")
		if last := lines[len(lines)-1]; !strings.HasPrefix(last, "421 ") || !strings.Contains(last, want[0]) {
			t.Errorf("%.20q ends in %q", input, last)
		}
		client.Close()
		server.WaitLog(want[0], `"cause":"`+want[1])
	}
}

func TestAClientGoesOnToItsHandshakeAfterAReload(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.Listen(t, harness.Greet(smtp.greeting))
	server := harness.Serve(t, route(smtp.handler, harness.TLSWithFiles(ca.Issue(), ""), proxyTo("", upstream.Addr)))
	client := smtp.ask(server.Dial())
	server.Reload(server.Config("close"))
	harness.Must(t, harness.Exchange(client.StartTLS(ca.Client("localhost")), "command", "command"))
}

func TestTheHeaderComesBeforeTheGreetingAndNoClientWithoutAnAddressReachesAMailServer(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	upstream := harness.Listen(t, func(conn net.Conn) {
		if header, err := proxyproto.Read(bufio.NewReader(conn)); err == nil {
			harness.Greet(smtp.greeting + header.SourceAddr.String())(conn)
		}
	})
	content := "log\n" + route(smtp.handler, harness.TLSWithFiles(ca.Issue(), ""), "proxy "+upstream.Addr+" {\nproxy_protocol v2\n}")
	unix := harness.Unix.Serve(t, content)
	smtp.ask(unix.Dial()).StartTLS(ca.Client("localhost")).ReceiveAll()
	unix.WaitLog(`"cause":"refused"`, "no IP address")
	if upstream.Accepted() > 0 {
		t.Error("the upstream was dialled")
	}
	client := smtp.ask(harness.Serve(t, content).Dial())
	client.StartTLS(ca.Client("localhost")).Expect(client.LocalAddr().String())
}

func TestOptionsThatDoNotSuitWhatAClientHasSaidRefuseIt(t *testing.T) {
	t.Parallel()
	ca, imap := harness.NewCA(t), protocols["imap"]
	upstream := harness.Listen(t, nil)
	for reason, handlers := range map[string]string{
		"own TLS passes through": proxyTo("starttls imap", upstream.Addr),
		"make them the same":     harness.TLSWithFiles(ca.Issue(), "") + "\n" + proxyTo("starttls pop3", upstream.Addr),
	} {
		server := harness.Serve(t, route(imap.handler, handlers))
		tls.Client(imap.ask(server.Dial()), ca.Client("localhost")).Handshake()
		server.WaitLog("got no upstream", reason)
	}
}

func TestMistakesInSTARTTLSSayWhatToWrite(t *testing.T) {
	t.Parallel()
	for content, advice := range map[string]string{
		"starttls":                                         "write for example starttls smtp",
		"starttls postgres":                                "has the handler postgres_tls",
		"starttls ldap {\nhostname a.test\n}":              "LDAP has none",
		"starttls smtp {\nhostname \"a b\"\n}":             "not a host name",
		"tls internal\nstarttls imap":                      "put starttls before tls",
		proxyTo("starttls ftp", "a.test:21"):               "smtp, imap, pop3, ldap, off",
		proxyTo("starttls imap\npostgres_tls", "a.test:1"): "keep one",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":1 {\n%s\n}", content)), advice)
	}
}
