//go:build linux

package routing_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestMinecraftRecipeRoutesByName(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	harness.Start(t, harness.Recipe(t, "Minecraft servers by name", "caddyfile", ":25565 {", address+" {\n"+harness.Patient,
		"proxy 10.0.0.2:25565", sendTo(t, "survival"), "proxy 10.0.0.3:25565", sendTo(t, "creative")))
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("Survival.example.com")+"login", "survival")
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("eu.creative.example.com.\x00FML3\x00"), "creative")
	scanner := harness.Dial(t, address)
	scanner.Send(firstbytes.Minecraft("192.0.2.1"))
	scanner.ExpectClosed()
}
