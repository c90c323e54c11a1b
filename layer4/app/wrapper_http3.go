package app

import (
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

// noProtocol has Caddy open nothing on an address. An empty list would mean its defaults.
const noProtocol = "none"

// guardHTTP3 turns HTTP/3 off on a server whose wrapper has rules for TLS clients, since UDP would take a client past them.
// With the packet wrapper, that one's routes govern HTTP/3.
func guardHTTP3(ctx caddy.Context, host *caddyhttp.Server, name string, rules []string) {
	if len(rules) == 0 || len(host.TLSConnPolicies) == 0 || len(streamAddresses(host)) == 0 ||
		slices.Contains(wrapperNames(host.PacketConnWrappersRaw), appID) {
		return
	}
	turnedOff := false
	withoutHTTP3 := func(protocols []string) []string {
		if !slices.Contains(protocols, "h3") {
			return protocols
		}
		turnedOff = true
		if rest := slices.DeleteFunc(slices.Clone(protocols), func(protocol string) bool { return protocol == "h3" }); len(rest) > 0 {
			return rest
		}
		return []string{noProtocol}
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

// awaitsGuard reports whether guardHTTP3 has yet to see a server. Caddy provisions its apps in any
// order, and clears a server's raw wrappers once it has loaded them.
func awaitsGuard(host *caddyhttp.Server) bool {
	return slices.Contains(wrapperNames(host.ListenerWrappersRaw), appID)
}

// checkHTTP3 compares what guardHTTP3 has left with the servers that were provisioned before it.
func (a *App) checkHTTP3(ctx caddy.Context, host *caddyhttp.Server) error {
	sites, err := ctx.App("http")
	if err != nil {
		return err
	}
	taken := claims{}
	taken.addHTTP3(sites.(*caddyhttp.App), host)
	for _, server := range a.config.Servers {
		for _, address := range server.Addresses {
			if err := taken.check(address); err != nil {
				return fmt.Errorf("ioloop's server %s: %w", server.Name, err)
			}
		}
	}
	return nil
}
