package layer4

import (
	"net/netip"

	"github.com/caddyserver/caddy/v2"
)

// Forwarders returns, in a module's Provision, a function that tells whether a peer is a load balancer
// whose word some handler of the server takes for the client's address. Call that only when clients come.
func Forwarders(ctx caddy.Context) func(peer netip.Addr) bool { return scopeOf(ctx).server.MayForward }
