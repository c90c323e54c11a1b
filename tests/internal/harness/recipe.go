//go:build linux

package harness

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// RecipePages returns the paths of docs/recipes*.md.
func RecipePages(t testing.TB) []string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(Root(), "docs", "recipes*.md"))
	if len(paths) == 0 {
		t.Fatal("docs has no page of recipes")
	}
	return paths
}

// Recipe returns the first block in that language under a heading of docs/recipes*.md, with pairs of texts replaced.
func Recipe(t testing.TB, heading, language string, replacements ...string) string {
	t.Helper()
	var pages strings.Builder
	for _, path := range RecipePages(t) {
		pages.WriteString(ReadFile(t, path))
	}
	block := regexp.MustCompile("(?s)## " + heading + "\n.*?```" + language + "\n(.*?)```").FindStringSubmatch(pages.String())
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
