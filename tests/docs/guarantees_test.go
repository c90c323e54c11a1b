package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestEveryGuaranteeNamesTestsThatExist(t *testing.T) {
	t.Parallel()
	declaration, declared := regexp.MustCompile(`(?m)^func (Test\w+)\(`), map[string]bool{}
	harness.Must(t, fs.WalkDir(os.DirFS(harness.Root()), ".", func(name string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(name, "_test.go") {
			for _, found := range declaration.FindAllStringSubmatch(harness.ReadFile(t, filepath.Join(harness.Root(), name)), -1) {
				declared[found[1]] = true
			}
		}
		return err
	}))

	citation := regexp.MustCompile("`(Test[^`]+)`")
	for line := range strings.Lines(harness.ReadFile(t, filepath.Join(harness.Root(), "docs", "guarantees.md"))) {
		cited := citation.FindAllStringSubmatch(line, -1)
		if len(cited) == 0 && strings.HasPrefix(line, "| ") && !strings.HasPrefix(line, "| Promise") {
			t.Errorf("this promise names no test: %s", line)
		}
		for _, name := range cited {
			if !declared[name[1]] {
				t.Errorf("there is no %s", name[1])
			}
		}
	}
}
