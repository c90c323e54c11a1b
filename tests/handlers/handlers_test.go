package handlers_test

import (
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	postgresAsksForTLS = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	postgresAsksForGSS = "\x00\x00\x00\x08\x04\xd2\x16\x30"
)

func TestEchoReturnsEveryByteAndThenTheFIN(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		harness.Must(t, harness.Transfer(transport.Serve(t, "echo").Dial(), 4<<20, 1))
	})
}

func TestCloseEndsInOrderAsRefused(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "log\nclose")
		server.Dial().ExpectEOF()
		server.WaitLog(`"cause":"refused"`)
	})
}

func TestSubrouteMatchesAgainAndPassesOnWhatItDoesNotKeep(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, `
			subroute {
				@rev regexp ^r 1
				route @rev {
					reverse_echo lines
				}
			}
			echo`)
		harness.Must(t, server.Visit("rev\n", "ver\n"))
		harness.Must(t, server.Visit("other\n", "other\n"))
	})
}

func TestSubrouteHasItsOwnTimeoutAndSilence(t *testing.T) {
	t.Parallel()
	greeter := harness.Listen(t, harness.Greet("220 ready\n"))
	server := harness.Serve(t, `
		log
		matching_timeout 1h
		subroute {
			matching_timeout 2s
			@ssh ssh
			route @ssh {
				echo
			}
			on_silence 1s {
				proxy `+greeter.Addr+`
			}
		}`)
	silent, stalling := server.Dial(), server.Dial()
	stalling.Send("S")
	silent.Expect("220 ready\n")
	stalling.ExpectClosed()
	server.WaitLog(`"cause":"matching_timeout"`)
}

func TestProxyHeaderSetsTheClientAndLosesNoByteAfterIt(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, `
			route {
				proxy_protocol
			}
			@forwarded {
				remote_ip 192.0.2.1
				local_ip 192.0.2.255
			}
			route @forwarded {
				echo
			}
			close`)
		for _, header := range []string{harness.ProxyHeaderFrom("192.0.2.1"), harness.BinaryProxyHeader} {
			harness.Must(t, server.Visit(header+"together", "together"))

			dribbler := server.Dial()
			dribbler.Dribble(header)
			harness.Must(t, harness.Transfer(dribbler, 1<<20, 1))

			hasty := server.Dial()
			hasty.Send(header + "last words")
			hasty.HalfClose()
			hasty.Expect("last words")
			hasty.ExpectEOF()
		}
	})
}

func TestProxyHeaderAloneGetsTheServersGreeting(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "proxy_protocol\nproxy "+harness.Listen(t, harness.Greet("hello")).Addr)
		harness.Must(t, server.Visit(harness.BinaryProxyHeader, "hello"))
		harness.Must(t, server.Visit("PROXY UNKNOWN\r\n", "hello"))
	})
}

func TestProxyHeaderIsNotBelievedFromAPeerThatIsNotAllowed(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "log\nproxy_protocol {\nallow 10.0.0.0/8\n}\necho")
	client := server.Dial()
	client.Send(harness.ProxyHeaderFrom("10.0.0.1") + "hi")
	client.ExpectClosed()
	server.WaitLog(`"level":"warn"`, "write allow 127.0.0.1")
	server.WaitLog(`"cause":"refused"`, `"remote_ip":"127.0.0.1"`)
}

func TestProxyHeaderIsByDefaultForPrivatePeersOnly(t *testing.T) {
	t.Parallel()
	// The first header makes the peer of the second whatever the test wants.
	server := harness.Serve(t, "proxy_protocol\nproxy_protocol\necho")
	harness.Must(t, server.Visit(harness.ProxyHeaderFrom("10.1.2.3")+harness.BinaryProxyHeader+"hi", "hi"))
	public := server.Dial()
	public.Send(harness.ProxyHeaderFrom("203.0.113.9") + harness.BinaryProxyHeader + "hi")
	public.ExpectClosed()
	server.WaitLog("write allow 203.0.113.9")
}

func TestClientWithoutAWholeProxyHeaderIsClosed(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "log\nproxy_protocol {\ntimeout 2s\n}\necho")
	served, wrong, cut, late := server.Dial(), server.Dial(), server.Dial(), server.Dial()
	harness.Must(t, harness.Exchange(served, harness.BinaryProxyHeader+"hi", "hi"))
	wrong.Send("GET /")
	cut.Send("PROXY TCP4")
	cut.HalfClose()
	late.Send("PROXY TCP4")
	for _, client := range []*harness.Conn{wrong, cut, late} {
		client.ExpectClosed()
	}
	server.WaitLog(`"level":"warn"`, "no valid header")
	server.WaitLog(`"cause":"bad_input"`, "closed before a whole PROXY header")
	server.WaitLog(`"cause":"handshake_timeout"`)
	harness.Must(t, harness.Exchange(served, "past its timeout", "past its timeout"))
}

func TestPostgresTLSLeadsToTheHandshakeHoweverTheClientAsks(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue("db.test")
	server := harness.Serve(t, `
		route {
			postgres_tls
		}
		@db tls sni db.test
		route @db {
			tls `+cert.CertFile+" "+cert.KeyFile+`
			echo
		}`)
	for name, ask := range map[string]func(*harness.Conn){
		"whole":    func(c *harness.Conn) { c.Send(postgresAsksForTLS); c.Expect("S") },
		"dribbled": func(c *harness.Conn) { c.Dribble(postgresAsksForTLS); c.Expect("S") },
		"after GSS": func(c *harness.Conn) {
			c.Send(postgresAsksForGSS)
			c.Expect("N")
			c.Send(postgresAsksForTLS)
			c.Expect("S")
		},
		"directly": func(*harness.Conn) {},
	} {
		client := server.Dial()
		ask(client)
		if err := harness.Exchange(client.StartTLS(ca.Client("db.test")), "query", "query"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPostgresTLSClosesAClientThatWantsNone(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "log\npostgres_tls\necho")
	client := server.Dial()
	client.Send("\x00\x00\x00")
	client.ExpectSilence(20 * time.Millisecond)
	client.Send("\x09\x00\x03\x00\x00\x00")
	if answer := client.ReceiveAll(); !strings.HasPrefix(answer, "E") || !strings.Contains(answer, "sslmode=require") {
		t.Errorf("the client was told %q", answer)
	}
	server.WaitLog(`"cause":"bad_input"`, "sslmode=require")
}

func TestMistakesInSmallHandlersSayWhatToWrite(t *testing.T) {
	t.Parallel()
	for content, advice := range map[string]string{
		"echo loudly":                                  `takes no arguments; remove "loudly"`,
		"close {\nnow\n}":                              `takes no block; remove "now"`,
		"close\necho":                                  "echo comes after close",
		"subroute {\necho\n}\nclose":                   "close comes after subroute",
		"subroute echo":                                "put echo inside its block",
		"subroute {\nidle_timeout 1s\n}":               "idle_timeout: unknown handler",
		"proxy_protocol v2":                            "takes no arguments",
		"proxy_protocol {\nallow 10.0.0/8\n}":          "write for example 10.0.0.0/8",
		"proxy_protocol {\nfallback_policy IGNORE\n}":  "leave this server under layer4",
		"max_connections many":                         "write for example max_connections 8",
		"log {\noutput file /tmp/ioloop-access.log\n}": "include ioloop.log.access",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\n%s\n}", content)), advice)
	}
}
