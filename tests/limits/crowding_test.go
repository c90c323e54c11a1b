//go:build linux

package limits_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestPeerThatMayNotSendAProxyHeaderIsLimitedAtOnce(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "max_connections 100\nmax_connections_per_ip 5\nmatching_timeout 1h\n"+
		"@balancer proxy_protocol\nroute @balancer {\nproxy_protocol {\nallow 127.0.0.2\n}\n}\necho")
	for range 100 {
		if conn, err := server.Connect(); err == nil { // the reset may overtake the connect
			harness.Wrap(t, conn)
		}
	}
	server.WaitMetric(95, "closes_total", `cause="over_limit"`)
	server.WaitMetric(5, "connections_open")
}

func TestOpenConnectionDoesNotKeepItsWholeConfig(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
		var routes strings.Builder
		for i := range 300 {
			fmt.Fprintf(&routes, "@r%d tls sni host%[1]d.test\nroute @r%[1]d {\nproxy 127.0.0.1:%d\n}\n", i, 1+i)
		}
		routes.WriteString("proxy " + upstream.Addr)
		server := transport.Serve(t, "echo")
		empty := server.Heap()
		server.Reload(server.Config(routes.String()))
		oneConfig := server.Heap() - empty

		const reloads = 8
		var open []*harness.Conn
		for range reloads {
			open = append(open, server.DialEcho(""))
			server.Reload(server.Config(routes.String()))
		}
		harness.Eventually(t, "the old configs to be freed", func() bool { return server.Heap()-empty < 3*oneConfig })
		for _, client := range open {
			harness.Must(t, harness.Exchange(client, "still", "still"))
		}
	})
}
