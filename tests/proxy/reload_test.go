//go:build linux

package proxy_test

import (
	"fmt"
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

func TestAPoolsChecksGoOnUntilItsLastClientIsRouted(t *testing.T) {
	t.Parallel()
	a, b := startMachine(t, harness.FreeAddr(t), "primary"), startMachine(t, harness.FreeAddr(t), "replica")
	server := harness.Serve(t, afterHello(proxyWith(upstreamWith(a.Addr), upstreamWith(b.Addr),
		"health_send .", "health_expect primary", "health_interval 20ms", "health_timeout 10m")))
	server.WaitMetric(1, "upstreams_available")
	client := lateClient(server)

	server.Reload(server.Config("echo"))
	a.role.Store("replica")
	b.role.Store("primary b")
	checksOfA, checksOfB := a.Accepted(), b.Accepted()
	harness.Eventually(t, "more checks", func() bool { return a.Accepted() > checksOfA+10 && b.Accepted() > checksOfB+10 })
	client.Send("hello")
	client.Expect("primary b\nhello")
	awaitUpstreamMetric(t, server.Caddy, "dial_errors_total", a.Addr, "") // the pool has gone, though its client has not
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

// A machine greets with its role, which a test may change, and echoes until it reads a full stop.
type machine struct {
	*harness.Upstream
	role atomic.Value
}

func startMachine(t *testing.T, address, role string) *machine {
	m := new(machine)
	m.role.Store(role)
	m.Upstream = harness.ListenOn(t, address, nil, func(conn net.Conn) {
		fmt.Fprintln(conn, m.role.Load())
		for b := make([]byte, 1); ; conn.Write(b) {
			if _, err := conn.Read(b); err != nil || b[0] == '.' {
				return
			}
		}
	})
	return m
}

func checkedFor(role string, lines ...string) string {
	return proxyWith(append(lines, "health_send .", "health_expect "+role, "health_interval 20ms", "health_timeout 10m", "close_if_unhealthy")...)
}

func TestAfterAReloadConnectionsAreCutByTheirOwnRoutesNewCheck(t *testing.T) {
	t.Parallel()
	a, b := startMachine(t, harness.FreeAddr(t), "primary"), startMachine(t, harness.FreeAddr(t), "replica")
	content := func(primary, replica string) string {
		both := upstreamWith(a.Addr) + "\n" + upstreamWith(b.Addr)
		return harness.Patient + "@write regexp w 1\nroute @write {\n" + checkedFor(primary, both) + "\n}\nroute {\n" + checkedFor(replica, both) + "\n}"
	}
	server := harness.Serve(t, content("primary", "replica"))
	awaitVerdicts := func(down int) {
		harness.Eventually(t, "the checks to decide", func() bool { return len(server.Logs("is down")) >= down })
	}
	awaitVerdicts(2)
	writer, reader := server.Dial(), server.Dial()
	writer.Send("w")
	writer.Expect("primary\nw")
	reader.Send("r")
	reader.Expect("replica\nr")

	server.Reload(server.Config(content("prim", "repl")))
	awaitVerdicts(4)
	writer.Send("1")
	writer.Expect("1")

	a.role.Store("replica")
	writer.ExpectReset()
	reader.Send("2")
	reader.Expect("2")
}

func TestAReloadCutsConnectionsToWhatFailsTheNewCheck(t *testing.T) {
	t.Parallel()
	for name, host := range map[string]string{"an address": "127.0.0.2", "one of a name's addresses": "db.test."} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			port := fmt.Sprint(harness.FreePort(t))
			dns := harness.ServeDNS(t, harness.FreeAddr(t), "db.test. A 127.0.0.2", "db.test. A 127.0.0.3")
			startMachine(t, "127.0.0.2:"+port, "replica")
			startMachine(t, "127.0.0.3:"+port, "primary")
			lines := []string{upstreamWith(host + ":" + port)}
			if host == "db.test." {
				lines = append(lines, "resolvers "+dns.Addr)
			}
			server := harness.Serve(t, checkedFor("replica", lines...))
			client := server.Dial()
			client.Expect("replica\n")

			server.Reload(server.Config(checkedFor("primary", lines...)))
			client.ExpectReset()
		})
	}
}

func TestAnUpstreamThatAReloadTakesFromARouteKeepsThatRoutesConnections(t *testing.T) {
	t.Parallel()
	replica := startMachine(t, harness.FreeAddr(t), "replica")
	content := func(reads string) string {
		return harness.Patient + "@write regexp w 1\nroute @write {\n" + checkedFor("primary", upstreamWith(replica.Addr)) + "\n}\nroute {\n" + reads + "\n}"
	}
	server := harness.Serve(t, content(checkedFor("replica", upstreamWith(replica.Addr))))
	server.WaitLog("is down")
	reader := server.Dial()
	reader.Send("r")
	reader.Expect("replica\nr")

	server.Reload(server.Config(content("echo")))
	for range 2 {
		reader.Send("1")
		reader.Expect("1")
	}
}
