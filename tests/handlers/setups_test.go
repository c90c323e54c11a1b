//go:build linux

package handlers_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAllLimitsTogetherGuardAPublicPort(t *testing.T) {
	t.Parallel()
	caddy := harness.Serve(t, `max_connections 2000
		max_connections_per_ip 10
		max_connection_rate 200/s
		max_connection_rate_per_ip 30/m 10
		idle_timeout 1h
		proxy `+harness.Listen(t, harness.Echo).Addr)
	served := 0
	harness.Eventually(t, "a visit to be refused", func() bool {
		if harness.Visit(caddy.Addr, nil, "hi", "hi") != nil {
			return true
		}
		served++
		return false
	})
	if caddy.WaitLog("has reached max_connection"); served < 10 {
		t.Errorf("only %d were served", served)
	}
}

func TestTeeMirrorsProxiedTraffic(t *testing.T) {
	t.Parallel()
	live, mirror := harness.Listen(t, harness.Echo), harness.Listen(t, nil)
	server := harness.Serve(t, "tee {\nproxy "+mirror.Addr+"\n}\nproxy "+live.Addr)
	harness.Must(t, harness.Visit(server.Addr, nil, "PING", "PING"))
	mirror.Accept().Expect("PING")
}

func TestSOCKS5GatewayWithALoginAndALimit(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo)
	server := harness.Serve(t, `max_connection_rate_per_ip 20/s
		log
		socks5 {
			credentials alice secret
			allow_hosts *.example.com 127.0.0.1
		}`)
	client := harness.Dial(t, server.Addr)
	client.Send(aliceLogsIn + connectTo("127.0.0.1", upstream.Addr) + "hi")
	client.Expect(aliceLetIn)
	expectReply(t, client, 0)
	client.Expect("hi")
}
