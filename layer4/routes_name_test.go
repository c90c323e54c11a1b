//go:build linux

package layer4_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	_ "github.com/caddy-ioloop/ioloop/handlers/tee"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	_ "github.com/caddy-ioloop/ioloop/layer4/matchers"
)

func init() {
	caddy.RegisterModule(placed{})
	caddy.RegisterModule(misspelt{"ioloop.handlers.misspelt"})
	caddy.RegisterModule(misspelt{"ioloop.matchers.misspelt"})
}

// placed notes in places the name of each route that it is in.
type placed struct{}

var places []string

func (placed) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.placed", New: func() caddy.Module { return new(placed) }}
}

func (placed) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }
func (placed) Handle(c *layer4.Conn)                         { c.Next() }

func (placed) Provision(ctx caddy.Context) error {
	_, route := layer4.PlaceOf(ctx)
	places = append(places, route)
	return nil
}

func provisionJSON(t *testing.T, routes string) error {
	var router layer4.Router
	if err := json.Unmarshal([]byte(`{"routes": [`+routes+`]}`), &router); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	t.Cleanup(cancel)
	return layer4.Host{}.ProvisionServer(ctx, &router, new(layer4.ServerInfo))
}

func TestRoutesAreCalledAfterTheirMatchers(t *testing.T) {
	places = nil
	layer4test.NewServer(t, `
		@app ssh
		@b http
		route @app {
			placed
			subroute {
				@inner tls
				route @inner {
					placed
				}
				placed
			}
			subroute {
				placed
			}
			tee {
				placed
			}
		}
		route @app @b {
			placed
		}
		route @app {
			placed
		}
		route @app {
			placed
		}
		on_silence {
			placed
		}
		placed`)
	want := []string{"app", "app/inner", "app/default", "app/default#2", "app/tee", "app+b", "app#2", "app#3", "default", "on_silence"}
	if !slices.Equal(places, want) {
		t.Errorf("got %q, want %q", places, want)
	}
}

func TestAJSONRouteWithNoNameKeepsItsNumberAndNoTwoShareAName(t *testing.T) {
	places = nil
	const handle = `"handle": [{"handler": "placed"}]`
	err := provisionJSON(t, `{"name": "3", `+handle+`}, {"handle": [{"handler": "subroute", "routes": [{`+handle+`}]}]}, {`+handle+`},
		{"name": "a#2", `+handle+`}, {"name": "a", `+handle+`}, {"name": "a", `+handle+`}`)
	if want := []string{"3", "2.1", "3#2", "a#2", "a", "a#3"}; err != nil || !slices.Equal(places, want) {
		t.Errorf("got %q and %v, want %q", places, err, want)
	}
	if err := provisionJSON(t, `{"name": "a\nb"}`); err == nil {
		t.Error("a name with a newline was taken")
	}
}

// misspelt has the methods of a handler and a matcher, with other signatures.
type misspelt struct{ id caddy.ModuleID }

func (m misspelt) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: m.id, New: func() caddy.Module { return &m }}
}

func (misspelt) Handle(*layer4.Conn) error { return nil }
func (misspelt) Match([]byte) bool         { return true }

func TestAModuleWithTheWrongSignatureIsToldTheRightOne(t *testing.T) {
	for route, want := range map[string]string{
		`{"handle": [{"handler": "misspelt"}]}`: "Handle(c *layer4.Conn)",
		`{"match": [{"misspelt": {}}]}`:         "Match(c *layer4.Client, peeked []byte) layer4.Verdict",
	} {
		if err := provisionJSON(t, route); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", route, err, want)
		}
	}
}
