package config_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestMatcherThatCouldNeverMatchIsRefusedWithWhatToWrite(t *testing.T) {
	t.Parallel()
	for matcher, advice := range map[string]string{
		"tls sni ${NAME}":          "{$NAME}",
		"tls sni 'a.test'":         "quotes",
		"http host a.test, b.test": "the , of a.test,; remove it",
		"tls sni not a.test":       "write not before sni",
		"sni a.test":               "write tls sni a.test",
	} {
		t.Run(matcher, func(t *testing.T) {
			t.Parallel()
			_, err := harness.Adapt(t, harness.Appf(":9000 {\n@a %s\nroute @a {\necho\n}\n}", matcher))
			harness.ExpectError(t, err, "Caddyfile:4", advice)
		})
	}
}
