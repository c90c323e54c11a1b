package ioloop_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"

	ioloopapp "github.com/caddy-ioloop/ioloop/layer4/app"
)

func readAll(t testing.TB, pattern string) (texts []string) {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("there is no %s", pattern)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}

func exampleCaddyfiles(t testing.TB) []string {
	return append(readAll(t, "Caddyfile.example"), readAll(t, "tests/testdata/adapted/*.caddyfile")...)
}

// expectJSONOrAPlace only adapts: it loads and starts nothing.
func expectJSONOrAPlace(t *testing.T, caddyfile string) {
	if strings.Contains(caddyfile, "import") {
		t.Skip("it would read files")
	}
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), map[string]any{"filename": "Caddyfile"})
	if err != nil {
		if _, ours, found := strings.Cut(err.Error(), "tokens for 'ioloop'"); found && !strings.Contains(ours, "Caddyfile:") {
			t.Errorf("the error gives no line: %v\n%s", err, caddyfile)
		}
		return
	}
	var config caddy.Config
	if err := json.Unmarshal(adapted, &config); err != nil {
		t.Fatal(err)
	}
	if app := config.AppsRaw["ioloop"]; app != nil {
		if err := caddy.StrictUnmarshalJSON(app, new(ioloopapp.App)); err != nil {
			t.Errorf("the app cannot read what the adapter wrote: %v\n%s", err, app)
		}
	}
}

func FuzzCaddyfile(f *testing.F) {
	for _, caddyfile := range exampleCaddyfiles(f) {
		f.Add(caddyfile)
	}
	f.Fuzz(expectJSONOrAPlace)
}

// Changed bytes seldom get past the lexer or spell an option. This makes the
// mistakes that people make: words and lines that are missing, extra or misplaced.
func FuzzCaddyfileWithMisplacedWords(f *testing.F) {
	examples := exampleCaddyfiles(f)
	words := append(strings.Fields(strings.Join(examples, " ")), `""`, "0", "-1", "{\n}", "{\nx\n}", `"{"`, `"}"`, "\n")
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	for i := range examples {
		f.Add(uint8(i), []byte{byte(i), 4, 1, 0, 7})
	}
	f.Fuzz(func(t *testing.T, example uint8, edits []byte) {
		lines := strings.Split(examples[int(example)%len(examples)], "\n")
		for ; len(edits) >= 5; edits = edits[5:] {
			at, other := int(edits[1])%len(lines), int(edits[3])<<8|int(edits[4])
			line, word := strings.Fields(lines[at]), words[other%len(words)]
			column := int(edits[2]) % (len(line) + 1)
			next := min(column+1, len(line))
			switch edits[0] % 5 {
			case 0:
				line = slices.Insert(line, column, word)
			case 1:
				line = slices.Replace(line, column, next, word)
			case 2:
				line = slices.Delete(line, column, next)
			case 3:
				line = line[:column]
			case 4:
				lines = slices.Insert(lines, at+1, lines[other%len(lines)])
			}
			lines[at] = strings.Join(line, " ")
		}
		expectJSONOrAPlace(t, strings.Join(lines, "\n"))
	})
}
