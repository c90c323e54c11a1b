//go:build linux

package routing_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// recipe returns the first block in that language under a heading of docs/recipes.md, with pairs of texts replaced.
func recipe(t *testing.T, heading, language string, replacements ...string) string {
	t.Helper()
	page := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "recipes.md"))
	block := regexp.MustCompile("(?s)## " + heading + "\n.*?```" + language + "\n(.*?)```").FindStringSubmatch(page)
	if block == nil {
		t.Fatalf("%q has no %s block", heading, language)
	}
	for i := 0; i < len(replacements); i += 2 {
		if !strings.Contains(block[1], replacements[i]) {
			t.Fatalf("%q no longer has %s", heading, replacements[i])
		}
	}
	return strings.NewReplacer(replacements...).Replace(block[1])
}

func TestMinecraftRecipeRoutesByName(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	harness.Start(t, recipe(t, "Minecraft servers by name", "caddyfile", ":25565 {", address+" {\n"+harness.Patient,
		"proxy 10.0.0.2:25565", sendTo(t, "survival"), "proxy 10.0.0.3:25565", sendTo(t, "creative")))
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("Survival.example.com")+"login", "survival")
	expectRoute(harness.Dial(t, address), firstbytes.Minecraft("eu.creative.example.com.\x00FML3\x00"), "creative")
	scanner := harness.Dial(t, address)
	scanner.Send(firstbytes.Minecraft("192.0.2.1"))
	scanner.ExpectClosed()
}
