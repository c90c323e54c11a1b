//go:build linux

package proxy_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestEveryLocalAddrIsUsedSoThatMoreGiveMorePorts(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		const ports = 4
		u, _ := letteredUpstreams(t, 1)
		server := harness.Unix.Serve(t, proxyWith(upstreamWith(u[0].Addr, "local_addr 127.0.0.7 127.0.0.8")))
		harness.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", fmt.Append(nil, 60000, 60000+ports-1), 0))
		expectLetters(t, server, strings.Repeat("a", 2*ports))
	})
}

// postgresAnswering answers an SSLRequest, and then echoes inside TLS.
func postgresAnswering(t *testing.T, config *tls.Config, answer string) string {
	return harness.Listen(t, func(conn net.Conn) {
		if request, _ := io.ReadAll(io.LimitReader(conn, 8)); string(request) == pgwire.SSLRequest {
			io.WriteString(conn, answer)
			harness.Echo(tls.Server(conn, config))
		}
	}).Addr
}

func TestPostgresTLSAsksBeforeTheHandshakeAndTakesOnlyAPlainYes(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	lines, reasons := []string{"lb_policy first"}, map[string]string{}
	for _, test := range [][2]string{{"N", "does not offer TLS"}, {"Sinjected", "bytes in the clear"}, {"", "SSLRequest did not come"}} {
		address := postgresAnswering(t, ca.Server(), test[0])
		lines, reasons[address] = append(lines, upstreamWith(address, "postgres_tls", "tls_timeout 1s")), test[1]
	}
	lines = append(lines, upstreamWith(postgresAnswering(t, ca.Server(), "S"), "postgres_tls", "tls_trust_pool file "+ca.File))
	server := harness.Serve(t, proxyWith(lines...))
	harness.Must(t, server.Visit("hello", "hello"))
	for address, reason := range reasons {
		server.WaitLog("upstream "+address+" is failing", reason)
	}
}

func TestASamePortUpstreamIsListedCheckedAndDrained(t *testing.T) {
	t.Parallel()
	const a, b = "127.0.0.2:{l4.conn.local_port}", "127.0.0.3:{l4.conn.local_port}"
	u, port := letteredHosts(t, 2)
	checked, checkPort := letteredHosts(t, 2)
	address := "127.0.0.1:" + port
	caddy := harness.Start(t, harness.Appf("%s {\nproxy %s %s {\nlb_policy first\nhealth_port %s\nhealth_interval 20ms\n}\n}", address, a, b, checkPort))
	harness.Dial(t, address).Expect("a")
	expectUpstreamMetric(t, caddy, "connections", a, "1")
	caddy.Operate("drain", a)
	harness.Dial(t, address).Expect("b")
	caddy.Operate("ready", a)

	u[0].Close() // a client chooses the port, so a refusal says nothing of the host
	harness.Dial(t, address).Expect("b")
	expectUpstreamMetric(t, caddy, "healthy", a, "1")
	checked[0].Close()
	caddy.WaitLog("upstream " + a + " is down")
}

func headerWith(t *testing.T, tlvs ...proxyproto.TLV) string {
	address := net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:1"))
	header := proxyproto.HeaderProxyFromAddrs(2, address, address)
	harness.Must(t, header.SetTLVs(tlvs))
	formatted, err := header.Format()
	harness.Must(t, err)
	return string(formatted)
}

func TestTLVsThatComeInArePlaceholdersAndArePassedOn(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, afterPROXYHeader(nil, greetWithAnnounced))
	server := harness.Serve(t, "proxy_protocol\n"+proxyWith(upstreamWith(upstream.Addr), "proxy_protocol v2",
		"proxy_protocol_tlv 0xE1 {l4.proxy_protocol.tlv.aws_vpce_id}+{l4.proxy_protocol.tlv.unique_id}+{l4.proxy_protocol.tlv.0xE5}",
		"proxy_protocol_tlv 226 {l4.proxy_protocol.tlv.ssl_cn}", `proxy_protocol_tlv netns "\x41"`))
	client := server.Dial()
	client.Send(headerWith(t,
		proxyproto.TLV{Type: 0xEA, Value: []byte("\x01vpce-1")}, proxyproto.TLV{Type: 5, Value: []byte("id")}, proxyproto.TLV{Type: 0xE5, Value: []byte("x")},
		proxyproto.TLV{Type: proxyproto.PP2_TYPE_NOOP, Value: []byte("padding")}, proxyproto.TLV{Type: 226, Value: []byte("forged")}))
	client.Expect("v2 192.0.2.1:1 192.0.2.1:1 234=\x01vpce-1 5=id 229=x 225=vpce-1+id+x 48=A\n")
}

func TestTheSSLTLVNamesOnlyAClientWhoseCertificateWasVerified(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	cert := ca.Issue()
	upstream := harness.Listen(t, afterPROXYHeader(nil, greetWithAnnounced))
	for auth, name := range map[string]string{"trust_pool file " + ca.File: "alice", "mode require": ""} {
		server := harness.Serve(t, fmt.Sprintf("tls %s %s {\nconnection_policy {\nclient_auth {\n%s\n}\n}\n}\n", cert.CertFile, cert.KeyFile, auth)+
			proxyWith(upstreamWith(upstream.Addr), "proxy_protocol v2"))
		announced, _ := bufio.NewReader(harness.DialTLS(t, server.Addr, ca.Client("localhost", ca.Issue("alice")))).ReadString('\n')
		if !strings.HasSuffix(announced, " 32=TLSv1.3/"+name+"\n") {
			t.Errorf("with %s, the upstream was told %q", auth, announced)
		}
	}
}

func TestProxyProtocolDeniesAPeerThatAllowHas(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "proxy_protocol {\nallow 127.0.0.0/8\ndeny 127.0.0.1\n}\necho")
	if server.Visit(headerWith(t)+"hello", "hello") == nil {
		t.Error("the denied peer was served")
	}
	server.WaitLog("refused a peer", "deny")
	other, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", server.Addr)
	harness.Must(t, err)
	harness.Must(t, harness.Exchange(harness.Wrap(t, other), headerWith(t)+"hello", "hello"))
}
