package app

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// claimName returns what a server is called: the name chosen for it, or else its addresses. Counts and
// limits go by it, so no other server may have it, apart from the wrappers of one HTTP server.
func (a *App) claimName(chosen, addresses string) (string, error) {
	name, err := layer4.ExpandGlobals(chosen)
	name = strings.TrimSpace(name)
	switch {
	case err != nil:
		return "", fmt.Errorf("name: %w", err)
	case chosen == "":
		name = addresses
	case name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", fmt.Errorf("the name %q is blank or has a character that cannot be printed; write for example name postgres", name)
	}
	if other, taken := a.names[name]; taken && other != addresses {
		return "", fmt.Errorf("the name %q is also that of the server on %s; give each its own, and a wrapper that has one its own servers block", name, other)
	}
	if a.names == nil {
		a.names = map[string]string{}
	}
	a.names[name] = addresses
	return name, nil
}
