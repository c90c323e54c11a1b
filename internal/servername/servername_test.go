package servername

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/caddyserver/certmagic"
)

func TestIndexFindsWhatCaddyWouldByTryingEachInTurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func(wildcards int) string {
		labels := make([]string, 1+random.IntN(3))
		for i := range labels {
			if labels[i] = string(rune('a' + random.IntN(3))); i < wildcards {
				labels[i] = "*"
			}
		}
		return strings.Join(labels, ".")
	}
	for range 2000 {
		var index Index
		patterns := make([]string, 8)
		for i := range patterns {
			patterns[i] = name(random.IntN(3))
			index.Add(patterns[i], i)
		}
		asked, from := name(0), random.IntN(len(patterns))
		want := from
		for want < len(patterns) && !certmagic.MatchWildcard(asked, patterns[want]) {
			want++
		}
		if got, found := index.Find(asked, from); found != (want < len(patterns)) || found && got != want {
			t.Fatalf("%s in %q from %d: got %d, %v; want %d", asked, patterns, from, got, found, want)
		}
	}
}

func TestWildcardNeedsALabel(t *testing.T) {
	var index Index
	index.Add("*", 0)
	index.Add("*.test", 0)
	for _, name := range []string{"", ".test", "a.b.test"} {
		if index.Has(name) {
			t.Errorf("%q matched", name)
		}
	}
}

func TestParseGivesWhatClientsSend(t *testing.T) {
	for text, want := range map[string]string{
		"DB.Example.com.": "db.example.com", "*.bücher.test": "*.xn--bcher-kva.test", "::1": "::1", "_a.test": "_a.test",
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"a.*.test", "db*.test", "a.test:443", "https://a.test", "a.test,", ".a.test", ".", strings.Repeat("a.", 200)} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func FuzzParsedNameMatchesWhatCaddyWould(f *testing.F) {
	f.Add("*.Example.com.", "DB.example.com")
	f.Add("*.*.bücher.test", "a.b.xn--bcher-kva.test")
	f.Add("*", "a..")
	f.Fuzz(func(t *testing.T, text, asked string) {
		name, err := Parse(text)
		if err != nil {
			return
		}
		var index Index
		index.Add(name, 0)
		if own := strings.ReplaceAll(name, "*", "a"); !index.Has(Clean(own)) {
			t.Errorf("%q, read as %q, does not match %q", text, name, own)
		}
		isAddress := strings.ContainsAny(asked, ":[]") // Caddy would first take a port and brackets off
		if asked = Clean(asked); !isAddress && index.Has(asked) && !certmagic.MatchWildcard(asked, name) {
			t.Errorf("%q matches %q, and in Caddy does not", name, asked)
		}
	})
}
