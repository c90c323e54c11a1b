//go:build linux

package udp_test

import (
	"crypto/tls"
	"net/netip"
	"strings"
	"testing"

	"github.com/quic-go/quic-go"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// withRecipeHosts gives a test a network of its own, in which the recipes' upstreams are local.
func withRecipeHosts(t *testing.T, body func()) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		ip(t, "addr add 10.0.0.1/32 dev lo", "addr add 10.0.0.2/32 dev lo")
		body()
	})
}

// front keeps a recipe's wildcard addresses apart from its upstreams', which are on the same machine here.
func front(port string) []string {
	return []string{":" + port + " udp/:" + port + " {", "127.0.0.1:" + port + " udp/127.0.0.1:" + port + " {"}
}

// asAnswer turns a DNS query into an answer that has no records.
func asAnswer(query string) string {
	answer := []byte(query)
	answer[2] |= 0x80
	return string(answer)
}

func TestDNSRecipeUsesTheUpstreamThatAnswersItsCheck(t *testing.T) {
	withRecipeHosts(t, func() {
		harness.ListenOn(t, "10.0.0.1:53", nil, harness.Greet("wrong"))
		harness.ListenOn(t, "10.0.0.2:53", nil, harness.Echo)
		harness.AnswerUDP(t, "10.0.0.2:53", func(query string, _ netip.AddrPort) string { return asAnswer(query) })
		caddy := harness.Start(t, harness.Recipe(t, "DNS over UDP and TCP", "caddyfile", front("53")...))
		query := dnsQuery(t, "a.test.")
		for range 10 {
			expectEqual(t, "the answer", harness.DialUDP(t, "127.0.0.1:53").Ask(query), asAnswer(query))
			harness.Must(t, harness.Visit("127.0.0.1:53", nil, "query", "query"))
		}
		caddy.WaitMetric(0, "sessions_open")
	})
}

func TestWireGuardSharesPort443WithASite(t *testing.T) {
	withRecipeHosts(t, func() {
		harness.EchoUDP(t, "127.0.0.1:51820", "")
		caddy := harness.Start(t, `{
			servers :443 {
				packet_conn_wrappers {
					ioloop {
						@wireguard wireguard
						route @wireguard {
							proxy 127.0.0.1:51820
						}
					}
				}
			}
		}
		example.com {
			tls internal
			respond `+strings.Repeat("example.com", pageRepeats)+`
		}`)
		peer, initiation := harness.DialUDP(t, "127.0.0.1:443"), firstbytes.WireGuard(1, 148)
		peer.Send("a scanner", initiation)
		peer.Expect(initiation)
		harness.Eventually(t, "the site", func() bool {
			return harness.Visit("127.0.0.1:443", caddy.InternalClient("example.com"), "GET / HTTP/1.1\r\nHost: example.com\r\n\r\n", "HTTP/1.1 200") == nil
		})
		dialHTTP3(t, newClientPort(t), "127.0.0.1:443", caddy.InternalClient("example.com"), quic.Version1)()
	})
}

func TestQUICRecipeRoutesBothNetworksByName(t *testing.T) {
	withRecipeHosts(t, func() {
		harness.Start(t, harness.Recipe(t, "TLS and QUIC by name on one port", "caddyfile", front("443")...))
		ca := harness.NewCA(t)
		for name, address := range map[string]string{"app.example.com": "10.0.0.1:443", "mail.example.com": "10.0.0.2:443"} {
			harness.ListenOn(t, address, ca.Server(), harness.Greet(name))
			harness.Must(t, harness.Visit("127.0.0.1:443", &tls.Config{ServerName: name, InsecureSkipVerify: true}, "", name))

			upstream, flight := harness.ListenUDP(t, address), (&firstbytes.QUIC{Destination: "12345678"}).Hello(firstbytes.HelloMessage(name, "h3"), 1000)
			harness.DialUDP(t, "127.0.0.1:443").Send(flight...)
			upstream.Expect(flight...)
		}
	})
}

func TestARangeKeepsThePortOverTCPAndUDP(t *testing.T) {
	withRecipeHosts(t, func() {
		harness.Start(t, `{
			ioloop {
				127.0.0.1:27015-27030 udp/127.0.0.1:27015-27030 {
					max_connections_per_ip 64
					proxy 10.0.0.2:{l4.conn.local_port}
				}
			}
		}`)
		for _, port := range []string{"27015", "27030"} {
			harness.EchoUDP(t, "10.0.0.2:"+port, port)
			harness.ListenOn(t, "10.0.0.2:"+port, nil, harness.Greet(port))
			expectEqual(t, "the answer", harness.DialUDP(t, "127.0.0.1:"+port).Ask("!"), port+"!")
			harness.Must(t, harness.Visit("127.0.0.1:"+port, nil, "", port))
		}
	})
}
