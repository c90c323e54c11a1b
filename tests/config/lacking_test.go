package config_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestFallbackPolicyAndWrapTimeAreRefusedByName(t *testing.T) {
	t.Parallel()
	for name, routes := range map[string]string{
		"fallback_policy": "proxy_protocol {\nfallback_policy skip\n}\necho",
		"wrap_time":       "vars began {l4.conn.wrap_time}\necho",
	} {
		err := harness.Validate(t, harness.Appf(":9000 {\n%s\n}", routes))
		harness.ExpectError(t, err, name)
		harness.ExpectError(t, err, "caddy-l4")
	}
}
