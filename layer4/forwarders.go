package layer4

import (
	"net/netip"
	"slices"

	"github.com/caddyserver/caddy/v2"
)

// ExpectForwardedClients keeps max_connections_per_ip from counting the load balancers that a handler
// trusts. Call it from the Provision of a Prelude that calls [Client.SetAddrs].
func ExpectForwardedClients(ctx caddy.Context, trusts func(peer netip.Addr) bool) {
	server := scopeOf(ctx).server
	server.forwarders = append(server.forwarders, trusts)
}

// Forwarders returns, in a module's Provision, a function that tells whether a peer is a load balancer
// whose word some handler of the server takes for the client's address. Call that only when clients come.
func Forwarders(ctx caddy.Context) func(peer netip.Addr) bool { return scopeOf(ctx).server.MayForward }

// MayForward reports whether a handler would take a peer's word for the real client's address.
func (info *ServerInfo) MayForward(peer netip.Addr) bool {
	return slices.ContainsFunc(info.forwarders, func(trusts func(netip.Addr) bool) bool { return trusts(peer) })
}
