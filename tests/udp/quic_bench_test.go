//go:build linux

package udp_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// Each client sends a hello of a post-quantum size, in two packets, from a new address. Compare Caddy's CPU time.
func BenchmarkNewQUICSession(b *testing.B) {
	const together = 16
	message := firstbytes.Padded(firstbytes.Hello("999.test", "h3"), 1250)[tlswire.HeaderSize:]
	upstream := harness.AnswerUDP(b, "", func(_ string, from netip.AddrPort) string {
		return (&firstbytes.QUIC{Source: fmt.Sprintf("id-%05d", from.Port())}).Long(quicwire.Handshake, "answer")
	})
	var named strings.Builder
	for n := range 1000 {
		named.WriteString(routeTo(fmt.Sprint(n), fmt.Sprintf("quic sni %d.test", n), upstream.Addr))
	}
	for _, test := range [][2]string{{"no matcher", "proxy " + upstream.Addr}, {"1000 names", named.String()}} {
		b.Run(test[0], func(b *testing.B) {
			caddy, address := harness.ServeUDP(b, "max_connections 2000\n%s", test[1])
			before, count := caddy.CPU(), 0
			for b.Loop() {
				var clients [together]harness.UDP
				for n := range clients {
					conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 1, byte(count>>8), byte(count))}, net.UDPAddrFromAddrPort(addrPort(address)))
					harness.Must(b, err)
					clients[n].UDPConn = conn
					count++
					for _, datagram := range (&firstbytes.QUIC{Destination: fmt.Sprintf("%08d", count)}).Hello(message, 1100) {
						conn.Write([]byte(datagram))
					}
				}
				for n := range clients {
					_, _, err := clients[n].Within(harness.Patience)
					harness.Must(b, err)
					clients[n].Close()
				}
			}
			b.ReportMetric(float64((caddy.CPU()-before).Microseconds())/float64(count), "caddy-µs/session")
		})
	}
}
