// Package root holds the values that outlive a config, so that no other package needs a variable for them.
// A process has one Root. A test makes its own, and so shares nothing with other tests.
package root

import (
	"context"
	"reflect"
	"sync"

	"github.com/caddyserver/caddy/v2"
)

// A Root holds at most one value of each type. Its zero value is ready.
type Root struct {
	values sync.Map // of func() any, by reflect.Type
}

// Caddy makes each config's context from nothing, so the process's Root cannot be passed in.
var process Root

// Process returns the process's Root. It is for the admin API and the commands, which belong to no config.
func Process() *Root { return &process }

type contextKey struct{}

// Of returns the Root of a module's context: the one given to [With], or else the process's.
func Of(ctx caddy.Context) *Root {
	if ctx.Context != nil {
		if r, ok := ctx.Value(contextKey{}).(*Root); ok {
			return r
		}
	}
	return &process
}

// With returns a context whose modules use r.
func With(ctx context.Context, r *Root) context.Context {
	return context.WithValue(ctx, contextKey{}, r)
}

// Get returns r's *T, which create makes the first time. Create may get other values, but must not
// bind, dial or write, because `caddy validate` runs it too. Keep the result: Get is not for a loop.
func Get[T any](r *Root, create func(*Root) *T) *T {
	key := reflect.TypeFor[T]()
	value, ok := r.values.Load(key)
	if !ok {
		value, _ = r.values.LoadOrStore(key, sync.OnceValue(func() any { return create(r) }))
	}
	return value.(func() any)().(*T)
}
