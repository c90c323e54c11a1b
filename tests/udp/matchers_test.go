//go:build linux

package udp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// routeTo returns a route for one matcher.
func routeTo(name, matcher string, upstreams ...string) string {
	return fmt.Sprintf("@%s %s\nroute @%[1]s {\nproxy %[3]s\n}\n", name, matcher, strings.Join(upstreams, " "))
}

// labelled returns a route to an upstream that answers with the label and then the datagram.
func labelled(t *testing.T, label, matcher string) string {
	return routeTo(label, matcher, harness.EchoUDP(t, "", label).Addr)
}

func TestManyProtocolsShareAUDPPort(t *testing.T) {
	t.Parallel()
	_, address := harness.ServeUDP(t, "%s", labelled(t, "never", "ssh")+labelled(t, "wg", "wireguard")+labelled(t, "marked", "wireguard 0xFF770000")+
		labelled(t, "crypt", "openvpn modes crypt crypt2")+labelled(t, "vpn", "openvpn")+labelled(t, "quic", "quic")+labelled(t, "dns", "dns")+
		labelled(t, "ping", "regexp ^PING$ 100")+"route {\nvars port {l4.conn.local_port}\n}\n"+
		labelled(t, "rest", "{\nnot http\nremote_ip 127.0.0.1\nlocal_ip 127.0.0.1\nclock from 00:00\nvars_regexp port ^[1-9]\n}"))
	for _, test := range []struct{ label, datagram string }{
		{"wg", firstbytes.WireGuard(1, 148)},
		{"wg", firstbytes.WireGuard(4, 32)},
		{"wg", firstbytes.WireGuard(4, 1451)},
		{"marked", "\x01\x00\x77\xff" + firstbytes.WireGuard(1, 148)[4:]},
		{"crypt", firstbytes.OpenVPNCrypt},
		{"crypt", firstbytes.OpenVPNCrypt2},
		{"vpn", firstbytes.OpenVPNPlain},
		{"vpn", firstbytes.OpenVPNAuth},
		{"quic", newQUIC(1).Hello(helloFor("a.test"), 2000)[0]},
		{"dns", "\x04\x00\x00\x00" + firstbytes.DNS("starts-as-wireguard.test", "A")[4:]},
		{"ping", "PING"},
		{"rest", "PIN"},
		{"rest", ""},
		{"rest", firstbytes.SSH},
		{"rest", firstbytes.WireGuard(1, 149)},
		{"rest", firstbytes.OpenVPNPlain[:13]},
		{"rest", firstbytes.DNS("a.test", "A")[:20]},
	} {
		if got := harness.DialUDP(t, address).Ask(test.datagram); got != test.label+test.datagram {
			t.Errorf("%.20q got %.20q, want the route %s", test.datagram, got, test.label)
		}
	}
}

func TestMatcherForUDPIsRefusedWhereNoneComes(t *testing.T) {
	t.Parallel()
	for _, matcher := range []string{"quic sni a.test", "not wireguard"} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\n%s}", routeTo("a", matcher, "127.0.0.1:1"))), "udp/:443")
	}
}

func TestTLSMatcherWhereOnlyUDPComesIsToldOfQUIC(t *testing.T) {
	t.Parallel()
	const route = "@a tls sni a.test\nroute @a {\necho\n}"
	for _, block := range []string{route, "subroute {\n" + route + "\n}"} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf("udp/:443 {\n%s\n}", block)), "only UDP comes here; write quic")
	}
	caddy := harness.Start(t, fmt.Sprintf(`{"apps": {"ioloop": {"servers": {"saved": {"listen": ["udp/%s"],
		"routes": [{"match": [{"tls": {"sni": ["a.test"]}}], "handle": [{"handler": "echo"}]}]}}}}}`, harness.FreeAddr(t)))
	expectEqual(t, "the number of warnings", len(caddy.Logs("can never match", "write quic")), 1)
}

func TestEachDNSQueryIsRoutedByItself(t *testing.T) {
	t.Parallel()
	inner, outer, other := harness.ListenUDP(t, ""), harness.ListenUDP(t, ""), harness.ListenUDP(t, "")
	caddy, address := harness.ServeUDP(t, "%s", routeTo("inner", "dns allow *.corp.test", inner.Addr)+
		routeTo("outer", "dns deny ads.test", outer.Addr)+routeTo("other", "not dns", other.Addr))
	first, second, public, denied := firstbytes.DNS("a.corp.test", "A"), firstbytes.DNS("a.corp.test", "AAAA"), firstbytes.DNS("a.test", "A"), firstbytes.DNS("ADS.test", "A")

	// Neither an allowed query that is still unanswered, nor a session of something else, lets a denied one through.
	client := harness.DialUDP(t, address)
	client.Send("other", denied, first, denied, public, second, denied, "other")
	other.Expect("other", "other")
	viaFirst, viaSecond, viaPublic := inner.Expect(first), inner.Expect(second), outer.Expect(public)
	caddy.WaitMetric(3, "closes_total", `cause="no_route"`)

	inner.SendTo(viaSecond, "2")
	client.Expect("2")
	outer.SendTo(viaPublic, "3")
	client.Expect("3")
	inner.SendTo(viaFirst, "1")
	client.Expect("1")
	caddy.WaitMetric(3, "closes_total", `cause="done"`)
}

func TestDNSQueriesAreRoutedByAPattern(t *testing.T) {
	t.Parallel()
	_, address := harness.ServeUDP(t, "%s", labelled(t, "mail", `dns allow_regexp ^mail[0-9]\.test$`)+labelled(t, "rest", "dns"))
	for name, label := range map[string]string{"mail1.test": "mail", "mail.test": "rest"} {
		query := firstbytes.DNS(name, "A")
		expectEqual(t, "the answer for "+name, harness.DialUDP(t, address).Ask(query), label+query)
	}
}
