//go:build linux

package handlers_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestRecipeLimitsAPublicPort(t *testing.T) {
	t.Parallel()
	upstream, address := harness.Listen(t, harness.Echo), harness.FreeAddr(t)
	caddy := harness.Start(t, harness.Recipe(t, "Limiting a public port", "caddyfile", ":2222", address, "10.0.0.1:22", upstream.Addr))
	served := 0
	harness.Eventually(t, "a visit to be refused", func() bool {
		if harness.Visit(address, nil, "hi", "hi") != nil {
			return true
		}
		served++
		return false
	})
	if caddy.WaitLog("has reached max_connection"); served < 10 {
		t.Errorf("only %d were served", served)
	}
}

func TestRecipeMirrorsTraffic(t *testing.T) {
	t.Parallel()
	live, mirror, address := harness.Listen(t, harness.Echo), harness.Listen(t, nil), harness.FreeAddr(t)
	harness.Start(t, harness.Recipe(t, "Mirroring traffic to a test system", "caddyfile",
		"10.0.9.1:6379", mirror.Addr, "10.0.0.1:6379", live.Addr, ":6379", address))
	harness.Must(t, harness.Visit(address, nil, "PING", "PING"))
	mirror.Accept().Expect("PING")
}

func TestRecipeIsASOCKS5Gateway(t *testing.T) {
	t.Parallel()
	upstream, address := harness.Listen(t, harness.Echo), harness.FreeAddr(t)
	harness.Start(t, harness.Recipe(t, "A SOCKS5 gateway", "caddyfile", ":1080", address, "10.0.1.0/24", "127.0.0.1", "change-me", "secret"))
	client := harness.Dial(t, address)
	client.Send(aliceLogsIn + connectTo("127.0.0.1", upstream.Addr) + "hi")
	client.Expect(aliceLetIn)
	expectReply(t, client, 0)
	client.Expect("hi")
}
