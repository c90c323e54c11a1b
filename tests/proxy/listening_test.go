//go:build linux

package proxy_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// onlyListen is an upstream's handler that ends its own side at once, and reads on.
func onlyListen(conn net.Conn) {
	harness.CloseWrite(conn)
	io.Copy(io.Discard, conn)
}

// sendLine is a client that sends without waiting for anything, and returns when the other side has ended.
func sendLine(server *harness.Server) {
	client := server.Dial()
	defer client.Close()
	io.WriteString(client, "a log line\n")
	harness.CloseWrite(client.Conn)
	io.ReadAll(client)
}

func TestUpstreamsThatOnlyListenAreUpOnceOneHasTakenAClientsBytes(t *testing.T) {
	t.Parallel()
	for name, visit := range map[string]func(*harness.Server){
		"the client sends at once": sendLine,
		"the client sends later": func(server *harness.Server) {
			client := server.Dial()
			client.ExpectEOF()
			client.Send("a log line\n")
			client.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := harness.Listen(t, onlyListen), harness.Listen(t, onlyListen)
			content := proxyWith(upstreamWith(a.Addr), upstreamWith(b.Addr), "lb_policy round_robin", "fail_duration 1h")
			server := harness.Serve(t, content)
			harness.Eventually(t, "both upstreams to be known as up", func() bool {
				visit(server)
				server.WaitMetric(0, "upstream_connections")
				return len(server.Logs("only listen")) > 0 && server.Metric("upstreams_available") == 2
			})

			server.Reload(server.Config(content))
			errors := server.Metric("upstream_dial_errors_total")
			for range 4 {
				server.Dial().ExpectEOF()
			}
			if now, up := server.Metric("upstream_dial_errors_total"), server.Metric("upstreams_available"); now != errors || up != 2 {
				t.Errorf("silent clients met %v failures, and left %v upstreams available", now-errors, up)
			}
		})
	}
}

func TestAnUpstreamThatHasClosedIsNotTakenForOneThatOnlyListens(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "fail_duration 1h"))
	client := server.Dial()
	upstream.Accept().Close()
	client.ExpectEOF()
	client.Send("a log line\n")
	server.WaitMetric(1, "upstream_closes_total", `cause="reset"`)
	if len(server.Logs("takes connections again")) > 0 {
		t.Error("the upstream was called healthy")
	}
}

func TestAPoolThatHasAnsweredIsNeverTakenToOnlyListen(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "fail_duration 1h"))
	proxyRig{Server: server, upstream: upstream}.connect()

	client, lingering := server.Dial(), upstream.Accept()
	lingering.HalfClose()
	client.ExpectEOF()
	client.Send("a request")
	client.HalfClose()
	lingering.Expect("a request")
	server.WaitMetric(1, "upstream_closes_total")
	if len(server.Logs("takes connections again")) > 0 {
		t.Error("the upstream was called healthy")
	}
}

func TestAPoolNoLongerCountsAsListeningOnceAnUpstreamResetsANewClient(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	upstream := harness.Listen(t, func(conn net.Conn) {
		if !broken.Load() {
			onlyListen(conn)
		}
	})
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), "fail_duration 1h"))
	visitUntil := func(what string, available float64) {
		harness.Eventually(t, what, func() bool {
			client := server.Dial()
			io.ReadAll(client)
			io.WriteString(client, "a log line\n")
			if available > 0 { // or else it stays for the reset
				client.Close()
			}
			server.WaitMetric(0, "upstream_connections")
			return len(server.Logs("only listen")) > 0 && server.Metric("upstreams_available") == available
		})
	}
	visitUntil("the upstream to be known as listening", 1)
	broken.Store(true)
	visitUntil("the upstream to be failing", 0)
}

func TestAClientThatHasSentStaysWithAnUpstreamThatMayOnlyListen(t *testing.T) {
	t.Parallel()
	upstream, dead := harness.Listen(t, onlyListen), harness.FreeAddr(t)
	server := harness.Serve(t, proxyWith(upstreamWith(upstream.Addr), upstreamWith(dead), "lb_policy first", "fail_duration 1h"))
	harness.Eventually(t, "both upstreams to be failing", func() bool {
		if client, err := server.Connect(); err == nil {
			io.ReadAll(client)
			client.Close()
		}
		return server.Metric("upstreams_available") == 0
	})
	upstream.Close()
	upstream = harness.ListenOn(t, upstream.Addr, nil, nil)

	server.Dial().Send("a log line\n")
	collector := upstream.Accept()
	collector.HalfClose()
	collector.Expect("a log line\n")
}
