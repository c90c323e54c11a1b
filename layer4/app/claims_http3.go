package app

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/process"
)

const http3User = "Caddy's HTTP/3; choose another port, or turn that off with the global option servers { protocols h1 h2 }"

// addHTTP3 claims the UDP ports that Caddy opens beside those of its HTTPS servers.
func (c claims) addHTTP3(app *caddyhttp.App) {
	for _, server := range app.Servers {
		for i, text := range server.Listen {
			protocols := server.Protocols
			if i < len(server.ListenProtocols) && len(server.ListenProtocols[i]) > 0 {
				protocols = server.ListenProtocols[i]
			}
			if len(server.TLSConnPolicies) == 0 || len(protocols) > 0 && !slices.Contains(protocols, "h3") {
				continue
			}
			network, rest, found := strings.Cut(text, "/")
			if !found {
				network, rest = "tcp", text
			}
			addresses, _ := process.ParseAddresses(strings.Replace(network, "tcp", "udp", 1) + "/" + rest)
			for _, address := range addresses {
				if int(address.StartPort) != cmp.Or(app.HTTPPort, caddyhttp.DefaultHTTPPort) {
					c.add(http3User, address)
				}
			}
		}
	}
}
