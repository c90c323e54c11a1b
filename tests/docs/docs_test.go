package docs_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestEveryCaddyfileInTheDocsIsValid(t *testing.T) {
	t.Parallel()
	block := regexp.MustCompile("(?ms)^ *```caddyfile\n(.*?)^ *```")
	found := 0
	for page, text := range manualPages(t) {
		for _, at := range block.FindAllStringSubmatchIndex(text, -1) {
			found++
			caddyfile, line := text[at[2]:at[3]], 1+strings.Count(text[:at[2]], "\n")
			t.Run(fmt.Sprintf("%s:%d", page, line), func(t *testing.T) {
				t.Parallel()
				if !strings.HasPrefix(strings.TrimSpace(caddyfile), "{") {
					t.Fatal("an example must start with the global braces, so that it works when pasted")
				}
				harness.Must(t, harness.Validate(t, harness.WithRealFiles(t, caddyfile)))
			})
		}
	}
	if found == 0 {
		t.Error("found no caddyfile block")
	}
}

func TestLinksInTheDocsLeadToFilesAndHeadings(t *testing.T) {
	t.Parallel()
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	relativeLink := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	pages := manualPages(t)
	for page, text := range pages {
		for _, link := range relativeLink.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target, anchor := path.Join(path.Dir(page), cmp.Or(link[1], path.Base(page))), link[2]
			if _, err := os.Stat(filepath.Join(harness.Root(), target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !slices.Contains(anchorsOf(pages[target]), anchor) {
				t.Errorf("%s links to %s#%s, which is no heading", page, target, anchor)
			}
		}
	}
}

// anchorsOf returns the anchors that GitHub makes of a page's headings.
func anchorsOf(text string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

// manualPages returns the text of every Markdown file, by its path in the repository.
func manualPages(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	harness.Must(t, fs.WalkDir(os.DirFS(harness.Root()), ".", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages[name] = harness.ReadFile(t, filepath.Join(harness.Root(), name))
		}
		return err
	}))
	return pages
}
