//go:build linux

package proxy_test

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// lateClient returns a client that has been accepted, and reaches afterHello's handler when it sends "hello".
func lateClient(server *harness.Server) *harness.Conn {
	client := server.Dial()
	server.WaitMetric(1, "connections_open")
	return client
}

func afterHello(handler string) string {
	return harness.Patient + "@hello regexp hello 5\nroute @hello {\n" + handler + "\n}"
}

func TestAClientThatIsRoutedThroughAReloadGetsAFreshVerdict(t *testing.T) {
	t.Parallel()
	var primary atomic.Value
	primary.Store("a")
	machine := func(letter string) string {
		return harness.Listen(t, func(conn net.Conn) {
			role := " replica\n"
			if primary.Load() == letter {
				role = " primary\n"
			}
			harness.Greet(letter + role)(conn)
		}).Addr
	}
	a, b := machine("a"), machine("b")
	content := func(expect string) string {
		return afterHello(proxyWith(upstreamWith(a), upstreamWith(b), "health_interval 1h", "health_timeout 10m", `health_expect "^. `+expect+`"`))
	}
	server := harness.Serve(t, content("primary"))
	server.WaitMetric(1, "upstreams_available")
	client := lateClient(server)

	server.Reload(server.Config(content("prim")))
	primary.Store("b")
	client.Send("hello")
	client.Expect("b primary\n")
}

func TestAClientThatIsRoutedThroughAReloadFollowsDNSAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	u, port := letteredHosts(t, 2)
	dns := harness.ServeDNS(t, harness.FreeAddr(t), "db.test. A 127.0.0.2")
	content := afterHello(proxyWith("dynamic a db.test. "+port+" {\nrefresh 20ms\n}", "resolvers "+dns.Addr))
	server := harness.Serve(t, content)
	awaitUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "1")
	client := lateClient(server)

	server.Reload(server.Config(content))
	dns.Set("db.test. A 127.0.0.3")
	awaitUpstreamMetric(t, server.Caddy, "healthy", u[0].Addr, "")
	client.Send("hello")
	client.Expect("b")

	client.Close()
	server.Reload(server.Config("echo"))
	awaitUpstreamMetric(t, server.Caddy, "healthy", u[1].Addr, "")
}
