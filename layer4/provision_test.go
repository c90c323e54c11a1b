//go:build linux

package layer4_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// zone is a third party's matcher. It sets a placeholder, and its name comes after that of vars, which reads it.
type zone struct{}

var zoneSource = &layer4.Source{Providers: "a zone matcher"}

func init() {
	caddy.RegisterModule(zone{})
	layer4.RegisterPlaceholder("test.zone", zoneSource, func(c *layer4.Client) (string, bool) {
		name, ok := c.Value(zone{}).(string)
		return name, ok
	})
}

func (zone) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.matchers.zone", New: func() caddy.Module { return new(zone) }}
}

func (zone) Provision(ctx caddy.Context) error {
	zoneSource.Provide(ctx)
	return nil
}

func (zone) Match(c *layer4.Client, _ []byte) layer4.Verdict {
	c.Capture(zone{}, "north")
	return layer4.Yes
}

func markedRoute(set string) []*layer4.Route {
	route := new(layer4.Route)
	json.Unmarshal([]byte(`{"match": [`+set+`], "handle": [{"handler": "mark", "Route": 1}]}`), route)
	return []*layer4.Route{route}
}

func TestMatcherThatReadsAPlaceholderRunsAfterTheOneThatSetsIt(t *testing.T) {
	finder := newRouteFinder(t)
	for set, want := range map[string]any{
		`{"vars": {"{test.zone}": ["north"]}, "zone": {}}`:            1,
		`{"not": [{"vars": {"{test.zone}": ["north"]}}], "zone": {}}`: nil,
	} {
		if got := finder.routeOf(markedRoute(set), nil, nil); got != want {
			t.Errorf("%s: took route %v, want %v", set, got, want)
		}
	}
}

func TestPluginsPlaceholderIsRefusedWithoutItsProvider(t *testing.T) {
	_, err := provision(t, markedRoute(`{"vars": {"{test.zone}": ["north"]}}`)...)
	if err == nil || !strings.Contains(err.Error(), "{test.zone} can have no value here; put a zone matcher before it") {
		t.Errorf("got %v", err)
	}
}
