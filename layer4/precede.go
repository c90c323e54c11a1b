package layer4

import (
	"slices"

	"github.com/caddyserver/caddy/v2"
)

// Precede leaves a mark, in a handler's Provision, for the handlers that its clients can reach afterwards.
// As with a context's key, the mark should be of a type of your own.
func Precede(ctx caddy.Context, mark any) {
	s := scopeOf(ctx)
	s.marks = append(s.marks, mark)
}

// Preceded reports, in a handler's Provision, whether a client may have passed a handler that left the mark.
func Preceded(ctx caddy.Context, mark any) bool { return slices.Contains(scopeOf(ctx).marks, mark) }
