package docs_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func handlerGuide(t *testing.T) string {
	t.Helper()
	return harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "writing-a-handler.md"))
}

func TestTheHandlerGuideShowsOnlyCodeThatTheExamplesCompile(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob(filepath.Join(harness.Root(), "examples", "*", "*.go"))
	var examples strings.Builder
	for _, file := range append(files, filepath.Join(harness.Root(), "layer4", "example_test.go")) {
		examples.WriteString(harness.ReadFile(t, file))
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(handlerGuide(t), -1)
	for _, block := range blocks {
		if !strings.Contains(examples.String(), block[1]) {
			t.Errorf("docs/writing-a-handler.md shows code that is in no example:\n%s", block[1])
		}
	}
	if shout := harness.ReadFile(t, filepath.Join(harness.Root(), "examples", "shout", "shout.go")); blocks[0][1] != shout {
		t.Error("docs/writing-a-handler.md does not begin with the whole of examples/shout/shout.go")
	}
}
