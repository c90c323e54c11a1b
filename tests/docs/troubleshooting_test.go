package docs_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTroubleshootingQuotesWhatCaddySaysOfAMisplacedBlock(t *testing.T) {
	t.Parallel()
	const (
		server   = ":9000 {\nproxy 127.0.0.1:9001\n}\n"
		block    = "ioloop {\n" + server + "}\n"
		notFirst = "server block without any key is global configuration, and if used, it must be first"
	)
	page := harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "troubleshooting.md"))
	for caddyfile, quote := range map[string]string{
		block:                                 "unrecognized directive: :9000",
		"localhost {\n" + block + "}\n":       "unrecognized directive: ioloop",
		server:                                "unrecognized directive: proxy",
		"{\ndebug\n}\n{\n" + block + "}\n":    notFirst,
		"localhost {\n}\n{\n" + block + "}\n": notFirst,
	} {
		_, err := harness.Adapt(t, caddyfile)
		harness.ExpectError(t, err, quote)
		if !strings.Contains(page, "`"+quote+"`") {
			t.Errorf("the page does not quote %q", quote)
		}
	}
}
