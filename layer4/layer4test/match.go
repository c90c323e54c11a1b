package layer4test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// LoadMatcher loads a matcher, which is written as after @name in a Caddyfile, or as one of a route's "match" in JSON.
// It is for a test of what is refused, or one that asks the matcher itself with a [NewConn].
func LoadMatcher(t testing.TB, matcher string) (layer4.Matcher, error) {
	var set caddy.ModuleMap
	if json.Unmarshal([]byte(matcher), &set) != nil {
		var err error
		set, err = layer4.ParseMatcherSet(directive.Read(caddyfile.NewTestDispenser("@name " + matcher)))
		if err != nil {
			return nil, err
		}
	}
	return layer4.LoadMatcherSets(newContext(t), []caddy.ModuleMap{set})
}

// Match returns a matcher's verdict on input that has not ended. The matcher is written as
// for [LoadMatcher]. It is also asked a byte at a time, and the test
// fails if that gives another verdict, or if the matcher changes its input.
func Match(t testing.TB, matcher, input string) layer4.Verdict {
	t.Helper()
	loaded, err := LoadMatcher(t, matcher)
	if err != nil {
		t.Fatalf("%s: %v", matcher, err)
	}

	peeked := []byte(input)
	whole := loaded.Match(&NewConn(nil, clientAddr).Client, slices.Clip(peeked))
	c, cut, n := &NewConn(nil, clientAddr).Client, layer4.NeedMore, -1
	for cut == layer4.NeedMore && n < len(input) {
		n++
		cut = loaded.Match(c, peeked[:n:n])
	}
	if cut != whole {
		t.Errorf("%s says %v to %.100q, but %v to its first %d bytes", matcher, whole, input, cut, n)
	}
	if string(peeked) != input {
		t.Errorf("%s changed its input", matcher)
	}
	return whole
}
