//go:build linux

package routing_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// sendTo returns a handler whose upstream says its label on a line, and then echoes.
func sendTo(t *testing.T, label string) string {
	return "proxy " + harness.Listen(t, harness.Greet(label+"\n")).Addr + "\n"
}

// labelledRoute returns a route for one matcher, to an upstream as sendTo makes it.
func labelledRoute(t *testing.T, label, matcher string) string {
	return fmt.Sprintf("@%s %s\nroute @%[1]s {\n%[3]s}\n", label, matcher, sendTo(t, label))
}

func onSilence(t *testing.T, after string) string {
	return "on_silence " + after + " {\n" + sendTo(t, "silence") + "}\n"
}

func expectRoute(client *harness.Conn, input, label string) {
	client.Send(input)
	client.Expect(label + "\n" + input)
}

// routesForEveryProtocol also returns inputs, each with the label of the route that it must take.
func routesForEveryProtocol(t *testing.T) (routes string, inputs [][2]string) {
	routes = harness.Patient +
		labelledRoute(t, "exact", "tls sni a.example.test") +
		labelledRoute(t, "wild", "tls sni *.example.test") +
		labelledRoute(t, "shadowed", "tls sni b.example.test") +
		labelledRoute(t, "imap", "tls alpn imap") +
		labelledRoute(t, "long", "regexp ^SSH-2.0-Drop 12") +
		labelledRoute(t, "ssh", "ssh") +
		labelledRoute(t, "shop", "http host shop.test") +
		labelledRoute(t, "http", "http") +
		labelledRoute(t, "postgres", "postgres") +
		labelledRoute(t, "header", "proxy_protocol") +
		labelledRoute(t, "plain", "not tls") +
		sendTo(t, "rest")
	return routes, [][2]string{
		{firstbytes.Hello("A.example.test", "imap"), "exact"},
		{firstbytes.InRecords(firstbytes.Hello("b.example.test"), 1), "wild"},
		{firstbytes.InRecords(firstbytes.Padded(firstbytes.Hello("other.test", "imap"), 20000), 9000), "imap"},
		{firstbytes.Hello(""), "rest"},
		{"SSH-2.0-Dropbear\r\n", "long"},
		{firstbytes.SSH, "ssh"},
		{firstbytes.HTTP1("SHOP.test", "/"), "shop"},
		{firstbytes.HTTP2("shop.test", "/"), "shop"},
		{firstbytes.HTTP1("other.test", "/") + "body", "http"},
		{firstbytes.PostgresSSL, "postgres"},
		{firstbytes.PostgresStartup, "postgres"},
		{firstbytes.ProxyV1, "header"},
		{firstbytes.ProxyV2, "header"},
		{"hello\n", "plain"},
	}
}

func TestRoutingSendsEachProtocolItsWayWithEveryPeekedByteOnce(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		routes, inputs := routesForEveryProtocol(t)
		server := transport.Serve(t, routes)
		for seed, test := range inputs {
			client := server.Dial()
			client.Dribble(test[0][:6])
			client.Send(test[0][6:])
			client.Expect(test[1] + "\n" + test[0])
			harness.Must(t, harness.Transfer(client, 100<<10, uint64(seed)))
		}
	})
}

func TestRouteIsTheSameHoweverTheBytesAreCut(t *testing.T) {
	t.Parallel()
	routes, inputs := routesForEveryProtocol(t)
	server, random := harness.Unix.Serve(t, routes), rand.New(rand.NewPCG(4, 3))
	for range 8 {
		for _, test := range inputs {
			client := server.Dial()
			for rest, scale := test[0], 2; rest != ""; scale *= 2 {
				n := min(len(rest), 1+random.IntN(scale))
				client.SendApart(rest[:n])
				rest = rest[n:]
			}
			client.HalfClose()
			client.Expect(test[1] + "\n" + test[0])
			client.ExpectEOF()
		}
	}
}

func TestRoutingDecidesAtEOFOnWhatHasCome(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, harness.Patient+labelledRoute(t, "name", "tls sni a.test")+labelledRoute(t, "short", "regexp ^hi$ 100")+
			"subroute {\n"+harness.Patient+labelledRoute(t, "ssh", "ssh")+labelledRoute(t, "other", "not http")+"}")
		for input, label := range map[string]string{"hi": "short", "SSH": "other", "": "other", firstbytes.Hello("a.test")[:60]: "other"} {
			client := server.Dial()
			client.Send(input)
			client.HalfClose()
			client.Expect(label + "\n" + input)
			client.ExpectEOF()
		}
	})
}

func TestRoutingWaitsForNoInputUnlessAMatcherNeedsIt(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		elsewhere := harness.Patient + labelledRoute(t, "elsewhere", "{\nhttp\nremote_ip 192.0.2.0/24\n}")
		server := transport.Serve(t, elsewhere+sendTo(t, "rest"))
		server.Dial().Expect("rest\n")

		here := "@here remote_ip private_ranges\n"
		if transport == harness.Unix {
			here = "@here not local_ip 0.0.0.0/0 ::/0\n"
		}
		server.Reload(server.Config(elsewhere + here + "@ssh ssh\nroute @ssh @here {\n" + sendTo(t, "here") + "}"))
		server.Dial().Expect("here\n")
	})
}

func TestSilentClientGetsOnSilenceInPlaceOfTheLastRoute(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		waiting := harness.Patient + labelledRoute(t, "a", "tls sni a.test") + labelledRoute(t, "b", "tls sni b.test") + labelledRoute(t, "ssh", "ssh")
		server := transport.Serve(t, waiting+labelledRoute(t, "far", "remote_ip 192.0.2.1")+onSilence(t, "50ms")+sendTo(t, "rest"))
		client := server.Dial()
		client.Expect("silence\n")
		harness.Must(t, harness.Exchange(client, firstbytes.SSH, firstbytes.SSH))

		server.Reload(server.Config(waiting + labelledRoute(t, "near", "not remote_ip 192.0.2.1") + onSilence(t, "50ms")))
		server.Dial().Expect("near\n")

		server.Reload(server.Config("subroute {\n" + waiting + onSilence(t, "50ms") + "}"))
		server.Dial().Expect("silence\n")
	})
}

func TestClientStaysSilentPastARouteThatPassesItOnUntilItSpeaks(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		t.Cleanup(service.Close)
		routes := func(handler string) string {
			return harness.Patient + labelledRoute(t, "tls", "tls") + "@near not remote_ip 192.0.2.1\n" +
				"route @near {\nlookup " + service.URL + "\n" + handler + "}\n" + onSilence(t, "50ms")
		}
		server := transport.Serve(t, routes(""))
		server.Dial().Expect("silence\n")

		server.Reload(server.Config(routes("") + sendTo(t, "rest")))
		server.Dial().Expect("silence\n")

		server.Reload(server.Config(routes("proxy_protocol {\ntimeout 10m\n}\n") + sendTo(t, "rest")))
		client := server.Dial()
		client.ExpectSilence(200 * time.Millisecond)
		client.Send(firstbytes.ProxyV1)
		client.Expect("rest\n")
	})
}

func TestRoutingTimersEndWithTheirPhase(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "matching_timeout 4s\n"+labelledRoute(t, "ssh", "ssh")+onSilence(t, "3s")+sendTo(t, "rest"))
		routed := server.Dial()
		expectRoute(routed, firstbytes.SSH, "ssh")
		silent := server.Dial()
		stalled := server.Dial()
		stalled.Send("SS")

		stalled.ExpectClosed() // it is not silent, and stalling gets it past no route
		silent.Expect("silence\n")
		for _, client := range []*harness.Conn{routed, silent} {
			harness.Must(t, harness.Exchange(client, "later", "later"))
		}
	})
}

func TestDribblingDoesNotPutOffTheMatchingTimeout(t *testing.T) {
	t.Parallel()
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, "matching_timeout 300ms\n"+labelledRoute(t, "http", "http")+sendTo(t, "rest"))
		server.Dial().ExpectClosed()
		client := server.Dial()
		io.WriteString(client, "GET /")
		harness.Eventually(t, "the dribbler to be closed", func() bool {
			_, err := io.WriteString(client, "a")
			return err != nil
		})
	})
}

func TestMatchingTimeoutLeavesOutTheTimeThatHandlersTake(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, "matching_timeout 2s\nroute {\n"+harness.TLSWithFiles(ca.Issue(), "handshake_timeout 10m")+"}\n"+labelledRoute(t, "ssh", "ssh"))
	client := server.Dial()
	client.ExpectSilence(2500 * time.Millisecond)
	expectRoute(client.StartTLS(ca.Client("localhost")), firstbytes.SSH, "ssh")
}

func TestRoutingTakes64KiBAndNoMore(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	hello := func(size int) string {
		const records, header = 4, 5
		small := firstbytes.Hello("a.test")
		return firstbytes.InRecords(firstbytes.Padded(small, size-len(small)-(records-1)*header), 16384)
	}
	head := func(size int) string {
		return firstbytes.HTTP1("a.test", "/"+strings.Repeat("a", size-len(firstbytes.HTTP1("a.test", "/"))))
	}
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		server := transport.Serve(t, harness.Patient+labelledRoute(t, "tls", "tls sni a.test")+labelledRoute(t, "http", "http host a.test")+sendTo(t, "rest"))
		expectRoute(server.Dial(), hello(limit)+"and more", "tls")
		expectRoute(server.Dial(), head(limit)+"and more", "http")
		for _, input := range []string{hello(limit + 1), head(limit + 1), head(100 * limit)} {
			client := server.Dial()
			io.WriteString(client, input)
			client.ExpectClosed()
		}
	})
}

func TestMatchersSeeTheStreamAsAHandlerLeftIt(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		server := transport.Serve(t, harness.Patient+
			labelledRoute(t, "early", "http")+labelledRoute(t, "passed", "tls sni passed.test")+
			"@header proxy_protocol\nroute @header {\nproxy_protocol\n}\n"+
			"@postgres postgres\nroute @postgres {\npostgres_tls\n}\n"+
			"@outer tls sni localhost\nroute @outer {\n"+harness.TLSWithFiles(ca.Issue(), "")+"}\n"+
			labelledRoute(t, "inner", "tls sni inner.test")+
			labelledRoute(t, "https", "{\nhttp protocol https\nremote_ip 192.0.2.1\nvars {l4.tls.server_name} localhost\n}"))

		for input, label := range map[string]string{firstbytes.Hello("inner.test"): "inner", firstbytes.HTTP1("a.test", "/"): "https"} {
			client := server.Dial()
			client.Send(firstbytes.ProxyV1 + firstbytes.PostgresSSL)
			client.Expect("S")
			expectRoute(client.StartTLS(ca.Client("localhost")), input, label)
		}
	})
}

func TestPassedThroughTLSHasItsNameAndCaptures(t *testing.T) {
	t.Parallel()
	harness.EachBareTransport(t, func(t *testing.T, transport harness.Transport) {
		ca := harness.NewCA(t)
		upstream := harness.ListenOn(t, harness.FreeAddr(t), ca.Server("*.example.test"), harness.Echo)
		server := transport.Serve(t, fmt.Sprintf(`%s
			log
			@port tls sni_regexp ^p(\d{5})\.
			route @port {
				subroute {
					%[1]s
					@name vars {l4.tls.server_name} p{tls.regexp.1}.example.test
					route @name {
						proxy 127.0.0.1:{tls.regexp.1}
					}
				}
			}`, harness.Patient))
		name := "p" + harness.Port(upstream.Addr) + ".example.test"
		client := harness.DialTLS(t, server.Addr, ca.Client(strings.ToUpper(name)))
		harness.Must(t, harness.Transfer(client, 1000, 1))
		client.Close()
		server.WaitLog("ioloop.log.access", `"server_name":"`+name+`"`)
	})
}

func TestFirstOfThousandsOfRoutesByNameWins(t *testing.T) {
	t.Parallel()
	var routes strings.Builder
	for i := range 5000 {
		handler := "close\n"
		if i == 0 || i == 4999 {
			handler = sendTo(t, fmt.Sprint(i))
		}
		fmt.Fprintf(&routes, "@r%d tls sni host%[1]d.test shared.test\nroute @r%[1]d {\n%s}\n", i, handler)
	}
	server := harness.Serve(t, harness.Patient+routes.String()+labelledRoute(t, "wild", "tls sni *.test")+sendTo(t, "rest"))
	for name, label := range map[string]string{"shared.test": "0", "host4999.test": "4999", "other.test": "wild", "other": "rest"} {
		expectRoute(server.Dial(), firstbytes.Hello(name), label)
	}
}

func TestAddressRuleFindsAnIPv4ClientOnADualStackSocket(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		port := harness.FreePort(t)
		harness.Start(t, harness.Appf(":%d {\n%s%s}", port,
			labelledRoute(t, "four", "{\nremote_ip 127.0.0.0/8\nlocal_ip 127.0.0.1\n}"), sendTo(t, "rest")))
		harness.Dial(t, fmt.Sprintf("127.0.0.1:%d", port)).Expect("four\n")
	})
}
