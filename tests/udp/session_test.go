//go:build linux

// Package udp_test tests UDP servers, their sessions, and proxy over UDP.
package udp_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const dropped = "datagrams_dropped_total"

func TestOneBlockServesTCPAndUDP(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	harness.Start(t, harness.Appf("%s udp/%[1]s {\nreverse_echo\n}", address))
	harness.Must(t, harness.Visit(address, nil, "hello", "olleh"))
	client := harness.DialUDP(t, address)
	client.Send("hello", "", "more than twenty bytes in one datagram", "exit", "on")
	client.Expect("olleh", "", "margatad eno ni setyb ytnewt naht erom", "tixe", "no")
}

func TestReverseEchoKeepsItsModesOnDatagrams(t *testing.T) {
	t.Parallel()
	lines, tornado := harness.FreeAddr(t), harness.FreeAddr(t)
	harness.Start(t, harness.Appf("udp/%s {\nreverse_echo lines\n}\nudp/%s {\nreverse_echo tornado\n}", lines, tornado))
	client := harness.DialUDP(t, lines)
	client.Send("añb\r\ncd\nef")
	client.Expect("bña\r\ndc\nfe")
	client = harness.DialUDP(t, tornado)
	client.Send("hi")
	client.Expect("b'hi'ih")
}

func TestEachPortOfARangeIsServed(t *testing.T) {
	t.Parallel()
	first := harness.FreePorts(t, 3)
	harness.Start(t, harness.Appf("udp/127.0.0.1:%d-%d {\nproxy 127.0.0.2:{l4.conn.local_port}\n}", first, first+2))
	for port := first; port < first+3; port++ {
		harness.EchoUDP(t, fmt.Sprint("127.0.0.2:", port), fmt.Sprint(port))
		client := harness.DialUDP(t, fmt.Sprint("127.0.0.1:", port))
		client.Send("!")
		client.Expect(fmt.Sprint(port, "!"))
	}
}

func TestRoutesSeeTheFirstDatagramAndAnUnmatchedOneCostsNothing(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, `
		@ssh ssh
		route @ssh {
			close
		}
		@no regexp ^no 2
		route @no {
			close
		}
		@a regexp ^a 1
		route @a {
			subroute {
				@ab regexp ^ab 2
				route @ab {
					reverse_echo
				}
			}
			echo
		}`)
	client := harness.DialUDP(t, address)
	client.Send("unmatched", "SSH-2.0-x\r\n", "no", "abc", "no")
	client.Expect("cba", "on")
	client = harness.DialUDP(t, address)
	client.Send("acb", "abc")
	client.Expect("acb", "abc")
	caddy.WaitMetric(2, "closes_total", `cause="no_route"`)
	caddy.WaitMetric(1, "closes_total", `cause="refused"`)
	caddy.WaitMetric(3, dropped, `reason="undelivered"`)
}

// slowLookup admits everybody: clients of 127.0.0.1 once release is called, and others at once.
func slowLookup(t *testing.T) (directive string, release func()) {
	released := make(chan struct{})
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/127.0.0.1") {
			select {
			case <-released:
			case <-r.Context().Done():
			}
		} else if strings.HasSuffix(r.URL.Path, "/127.0.0.9") {
			w.WriteHeader(http.StatusForbidden)
		}
		io.WriteString(w, "")
	}))
	t.Cleanup(func() { service.CloseClientConnections(); service.Close() })
	return fmt.Sprintf("lookup %s/{l4.conn.remote_ip} {\ntimeout 1m\n}", service.URL), func() { close(released) }
}

func TestASlowLookupHoldsOnlyItsOwnDatagramsAndTheyGoOnInOrder(t *testing.T) {
	t.Parallel()
	lookup, release := slowLookup(t)
	caddy, address := harness.ServeUDP(t, "%s\necho", lookup)
	waiting, large := harness.DialUDP(t, address), strings.Repeat("x", 40_000)
	waiting.Send("one", "", large, large, "two")
	caddy.WaitMetric(1, dropped, `reason="queue_full"`)

	other, refused := harness.ListenUDP(t, "127.0.0.2:0"), harness.ListenUDP(t, "127.0.0.9:0")
	refused.SendTo(addrPort(address), "hello")
	other.SendTo(addrPort(address), "hello")
	other.Expect("hello")
	caddy.WaitMetric(1, "closes_total", `cause="refused"`)

	release()
	waiting.Send("three")
	waiting.Expect("one", "", large, "two", "three")
}

func TestASessionIsAConnectionInTheLogTheMetricsAndTheCommands(t *testing.T) {
	t.Parallel()
	upstream := harness.EchoUDP(t, "", ">")
	caddy, address := harness.ServeUDP(t, "log\nproxy %s", upstream.Addr)
	client := harness.DialUDP(t, address)
	client.Send("hello")
	client.Expect(">hello")
	caddy.WaitMetric(1, "connections_open")
	caddy.WaitMetric(1, "sessions_open")
	caddy.WaitMetric(11, "bytes_total")
	harness.ExpectLines(t, caddy.Operate("status"), "1 connection open", address+` +1 +1 +5 B +6 B`, upstream.Addr+` +up .* 1`)
	harness.ExpectLines(t, caddy.Operate("connections"), client.Addr+` +`+address+`.*`+upstream.Addr+`.* udp$`)

	var list struct{ Connections []struct{ ID, Network any } }
	caddy.GetJSON("/ioloop/connections?network=udp", &list)
	if len(list.Connections) != 1 || list.Connections[0].Network != "udp" {
		t.Fatalf("the API lists %v", list)
	}
	caddy.Operate("close", fmt.Sprint(list.Connections[0].ID))
	entry := caddy.WaitLog("handled connection")
	if entry.Text("network") != "udp" || entry.Text("cause") != "killed" || entry.Number("bytes_in") != 5 || entry.Number("bytes_out") != 6 {
		t.Errorf("the access log has %v", entry)
	}

	client.Send("again")
	client.Expect(">again")
	caddy.Stop()
	caddy.WaitLog("handled connection", "shutdown")
}

func TestAnIdleSessionEndsAndABusyOneDoesNot(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "idle_timeout 1500ms\necho")
	busy, idle := harness.DialUDP(t, address), harness.DialUDP(t, address)
	busy.Ask("first")
	idle.Ask("only")
	harness.Eventually(t, "a session to end", func() bool {
		busy.Ask("again")
		return caddy.Metric("closes_total") > 0
	})
	caddy.WaitMetric(2, "connections_total")
	caddy.WaitMetric(2, "closes_total", `cause="idle_timeout"`)
}

func TestWhatCannotServeUDPIsAConfigError(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ addresses, content, want string }{
		{"udp/:9000", "fetch http://127.0.0.1:1/{l4.line}", "fetch: it cannot take UDP sessions"},
		{":9000 udp/:9000", "subroute {\nproxy_protocol {\nallow 127.0.0.1\n}\necho\n}", "proxy_protocol: it cannot take UDP sessions"},
		{"udp/:9000", "@a regexp a\nroute @a {\necho\n}\non_silence {\nclose\n}", "on_silence would never run"},
		{"udp/:9000", "reverse_echo {\nmax_bytes 5\n}", "max_bytes"},
		{"udp/:9000", "idle_timeout off\necho", "idle_timeout"},
		{"udp/:9000 udp/:9000", "echo", "also used"},
		{"unixgram//tmp/x", "echo", "Unix datagram"},
		{"udp/:9000", "proxy tcp/127.0.0.1:1", "cannot take UDP"},
		{"udp/:9000", "proxy unix//tmp/x", "cannot take UDP"},
		{":9000", "proxy udp/127.0.0.1:1", "cannot take TCP"},
		{":9000", "proxy 127.0.0.1:1 {\nresponses 1\n}", "responses"},
		{"udp/:9000", "proxy 127.0.0.1:1 {\nproxy_protocol v1\n}", "v2"},
		{":9000", "proxy 127.0.0.1:1 {\nproxy_protocol v2 first\n}", "first"},
		{"udp/:9000", "proxy {\nupstream 127.0.0.1:1 {\ntls\n}\n}", "TLS"},
		{"udp/:9000", "proxy 127.0.0.1:1 {\nhealth_interval 1s\n}", "health_send"},
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("%s {\n%s\n}", c.addresses, c.content)), c.want)
	}
	// No session can match tls, so its route may have any handler.
	harness.Must(t, harness.Validate(t, harness.Appf(":9000 udp/:9000 {\n@tls tls\nroute @tls {\ntls internal a.test\necho\n}\necho\n}")))
}

func TestAUDPPortIsNotSilentlyDividedWithHTTP3(t *testing.T) {
	t.Parallel()
	config := "{\nservers {\nprotocols %s\n}\nioloop {\nudp/:8443 {\necho\n}\n}\n}\n%s://a.test:8443 {\nrespond hi\n}\n"
	harness.ExpectError(t, harness.Validate(t, fmt.Sprintf(config, "h1 h2 h3", "https")), "udp/:8443", "HTTP/3")
	harness.Must(t, harness.Validate(t, fmt.Sprintf(config, "h1 h2", "https")))
	harness.Must(t, harness.Validate(t, fmt.Sprintf(config, "h1 h2 h3", "http")))
	harness.ExpectError(t, harness.Validate(t, "{\nioloop {\nudp/:443 {\necho\n}\n}\n}\na.test {\nrespond hi\n}\n"), "HTTP/3")
}

func TestDialSendsEachLineAsADatagram(t *testing.T) {
	t.Parallel()
	caddy, address := harness.ServeUDP(t, "reverse_echo lines")
	dial := caddy.Command("ioloop", "dial", "--wait", "1m", address)
	dial.Stdin = strings.NewReader("one\ntwo")
	output, err := dial.StdoutPipe()
	harness.Must(t, cmp.Or(err, dial.Start()))
	answers := make([]byte, len("eno\nowt"))
	_, err = io.ReadFull(output, answers)
	harness.Must(t, err)
	expectEqual(t, "the output", string(answers), "eno\nowt")

	caddy.Operate("dial", "--wait", "1ms", address)
	refused := caddy.Command("ioloop", "dial", "--wait", "1m", "udp/"+harness.FreeAddr(t))
	refused.Stdin = strings.NewReader("anybody?\n")
	if printed, err := refused.CombinedOutput(); err == nil || !strings.Contains(string(printed), "refused") {
		t.Errorf("with nobody there it printed %q, and ended with %v", printed, err)
	}
}
