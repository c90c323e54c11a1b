package app

import (
	"maps"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
)

const (
	http3User = "Caddy's HTTP/3; choose another port, share this one with the ioloop packet wrapper, " +
		"or turn HTTP/3 off with the global option servers { protocols h1 h2 }"

	// http3CloseTime is ample for the last config to close an HTTP/3 socket that has no connections.
	http3CloseTime = time.Second
)

// http3Sockets returns the UDP addresses that Caddy opens beside those of an HTTPS server.
func http3Sockets(app *caddyhttp.App, host *caddyhttp.Server) (sockets []string) {
	for i := range host.Listen {
		sockets = append(sockets, sharedport.HTTP3Sockets(app, host, i)...)
	}
	return sockets
}

// eachHTTP3 calls f with each of those of some servers.
func eachHTTP3(app *caddyhttp.App, servers []*caddyhttp.Server, f func(socket string, address server.Address)) {
	for _, host := range servers {
		for _, socket := range http3Sockets(app, host) {
			if addresses, _ := server.ParseAddresses(socket); len(addresses) > 0 {
				f(socket, addresses[0])
			}
		}
	}
}

func (c claims) addHTTP3(app *caddyhttp.App, servers ...*caddyhttp.Server) {
	eachHTTP3(app, servers, func(_ string, address server.Address) { c.add(http3User, address) })
}

// warnOfLastingHTTP3 is for a reload that gives a port of HTTP/3 to one of our servers. Caddy keeps its socket until its connections end.
func (a *App) warnOfLastingHTTP3(ctx caddy.Context) {
	running, err := caddy.ActiveContext().AppIfConfigured("http")
	if err != nil {
		return
	}
	sites := running.(*caddyhttp.App)
	eachHTTP3(sites, slices.Collect(maps.Values(sites.Servers)), func(socket string, address server.Address) {
		if !slices.ContainsFunc(a.config.Servers, func(s *server.Server) bool { return slices.ContainsFunc(s.Addresses, address.Overlaps) }) {
			return
		}
		a.OnActive(func() {
			time.AfterFunc(http3CloseTime, func() {
				if ctx.Err() == nil && sharedport.HTTP3IsOpen(socket) {
					ctx.Logger().Warn("the last config's HTTP/3 gets some of this port's datagrams until its connections end; restart Caddy to end that now",
						zap.String("address", socket))
				}
			})
		})
	})
}
