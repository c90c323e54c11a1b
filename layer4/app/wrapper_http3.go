package app

import (
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

// guardHTTP3 turns HTTP/3 off on a server whose wrapper has rules for TLS clients, since UDP would take a client past them.
// With the packet wrapper, that one's routes govern HTTP/3.
func guardHTTP3(ctx caddy.Context, host *caddyhttp.Server, name string, rules []string) {
	if len(rules) == 0 || len(host.TLSConnPolicies) == 0 || slices.Contains(wrapperNames(host.PacketConnWrappersRaw), appID) {
		return
	}
	turnedOff := false
	withoutHTTP3 := func(protocols []string) []string {
		rest := slices.DeleteFunc(slices.Clone(protocols), func(protocol string) bool { return protocol == "h3" })
		if len(rest) == 0 { // the wrapper has no TCP socket here
			return protocols
		}
		turnedOff = turnedOff || len(rest) < len(protocols)
		return rest
	}
	host.Protocols = withoutHTTP3(host.Protocols)
	for i, protocols := range host.ListenProtocols {
		host.ListenProtocols[i] = withoutHTTP3(protocols)
	}
	if turnedOff {
		ctx.Logger().Warn("HTTP/3 is off on this server, because its clients would get past the listener wrapper's rules; "+
			"to bring it back, add ioloop to packet_conn_wrappers, with the rules for UDP",
			zap.String("server", name), zap.String("rule", rules[0]))
	}
}
