// Package caddycompat holds every reach into what Caddy keeps private. Each has a test against the Caddy
// in go.mod. With another version, one may return an error, which its caller logs before it goes on without.
package caddycompat

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
)

func hidden(what string) error {
	return fmt.Errorf("this version of Caddy hides %s; build with the version in ioloop's go.mod", what)
}

// field follows pointers and names from a value. The result is not valid if one of them is nil or missing.
func field(value any, names ...string) reflect.Value {
	v := reflect.ValueOf(value)
	for _, name := range names {
		v = reflect.Indirect(v)
		if v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		v = v.FieldByName(name)
	}
	return v
}

// pointerTo returns the address of a field of a struct that value points to, or nil if it has no such field of type T.
func pointerTo[T any](value any, name string) *T {
	v := field(value, name)
	if !v.CanAddr() || v.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(v.Addr().UnsafePointer())
}

// AdminAddress returns where the config that is being provisioned has its admin endpoint, or "" if it has none.
func AdminAddress(ctx caddy.Context) (string, error) { return adminAddress(&ctx) }

func adminAddress(ctx any) (string, error) {
	config := pointerTo[*caddy.Config](ctx, "cfg")
	if config == nil {
		return "", hidden("its admin address")
	}
	if *config == nil {
		return "", nil
	}
	switch admin := (*config).Admin; {
	case admin == nil:
		return caddy.DefaultAdminListen, nil
	case admin.Disabled:
		return "", nil
	default:
		return cmp.Or(admin.Listen, caddy.DefaultAdminListen), nil
	}
}

// AutomatedNames returns the names whose certificates Caddy obtains with no site.
func AutomatedNames(app *caddytls.TLS) ([]string, error) {
	names := pointerTo[map[string]struct{}](app, "automateNames")
	if names == nil {
		return nil, hidden("the names that it automates")
	}
	return slices.Collect(maps.Keys(*names)), nil
}
