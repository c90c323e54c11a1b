//go:build linux

package routing_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestMinecraftServersAreRoutedByName(t *testing.T) {
	t.Parallel()
	address := harness.Serve(t, harness.Patient+`
		@survival minecraft survival.example.com
		route @survival {
			`+sendTo(t, "survival")+`
		}
		@creative minecraft creative.example.com *.creative.example.com
		route @creative {
			`+sendTo(t, "creative")+`
		}`).Addr
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("Survival.example.com")+"login", "survival")
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("eu.creative.example.com.\x00FML3\x00"), "creative")
	scanner := harness.Dial(t, address)
	scanner.Send(firstbytes.Minecraft("192.0.2.1"))
	scanner.ExpectClosed()
}
