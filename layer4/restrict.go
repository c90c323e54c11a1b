package layer4

import (
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Restrict says, in a module's Provision, that the module turns clients away or treats them by their
// address. If a listener wrapper can do that to a TLS client, the sites behind it get no HTTP/3, which would
// avoid the wrapper. What says how, as in "closes clients".
func Restrict(ctx caddy.Context, what string) {
	s := scopeOf(ctx)
	s.server.TLSRules = append(s.server.TLSRules, "route "+s.route+" "+what)
}

// RestrictByAddress is Restrict for a matcher that looks at the client's address.
func RestrictByAddress(ctx caddy.Context) { Restrict(ctx, "depends on the client's address") }

// excludesTLS reports whether each of the route's sets has a matcher that rules a TLS client out.
func (route *Route) excludesTLS() bool {
	mayMatch := func(set MatcherSet) bool { return !slices.ContainsFunc(set, rulesOutTLS) }
	return len(route.matchers) > 0 && !slices.ContainsFunc(route.matchers, mayMatch)
}

// rulesOutTLS asks a matcher about the start of a ClientHello. Only a No that is due to those bytes counts.
func rulesOutTLS(matcher Matcher) (ruledOut bool) {
	defer func() { _ = recover() }() // the matcher has asked for more than the bytes
	c := &Client{origin: bytesOnly{}}
	return matcher.Match(c, nil) == NeedMore && matcher.Match(c, []byte("\x16\x03\x01")) == No
}

// bytesOnly is the Origin of a client of which only the input is known. Asking it for anything else panics.
type bytesOnly struct{ Origin }

func (bytesOnly) Socket() Socket { return (*eventloop.Stream)(nil) }
