package sharedport

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// HTTP3Sockets returns the UDP addresses, such as udp/:443, that Caddy opens for
// one of an HTTP server's own. They are spelled as in Caddy's pool of listeners.
func HTTP3Sockets(app *caddyhttp.App, server *caddyhttp.Server, index int) (sockets []string) {
	protocols := server.Protocols
	if index < len(server.ListenProtocols) && len(server.ListenProtocols[index]) > 0 {
		protocols = server.ListenProtocols[index]
	}
	text := caddy.NewReplacer().ReplaceKnown(server.Listen[index], "") // the server may not be provisioned yet
	address, err := caddy.ParseNetworkAddress(text)
	if err != nil || address.IsUnixNetwork() || len(server.TLSConnPolicies) == 0 || len(protocols) > 0 && !slices.Contains(protocols, "h3") {
		return nil
	}
	for _, one := range address.Expand() {
		if int(one.StartPort) != cmp.Or(app.HTTPPort, caddyhttp.DefaultHTTPPort) {
			sockets = append(sockets, strings.Replace(one.Network, "tcp", "udp", 1)+"/"+one.JoinHostPort(0))
		}
	}
	return sockets
}

// HTTP3IsOpen reports whether Caddy has one of those open, for any config.
func HTTP3IsOpen(socket string) bool {
	network, address, _ := strings.Cut(socket, "/")
	return caddy.ListenerUsage("quic"+network, address) > 0
}
