package docs_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func handlerGuide(t *testing.T) string {
	t.Helper()
	return harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "writing-a-handler.md"))
}

func TestTheHandlerGuideShowsTheExamplesCode(t *testing.T) {
	t.Parallel()
	code := harness.ReadFile(t, filepath.Join(harness.Root(), "examples", "shout", "shout.go"))
	if !strings.Contains(handlerGuide(t), "```go\n"+code+"```") {
		t.Error("docs/writing-a-handler.md does not show examples/shout/shout.go as it is")
	}
}
