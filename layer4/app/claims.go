package app

import (
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// claims finds addresses that are used twice. Caddy sets SO_REUSEPORT, so the
// kernel would not refuse them: it would split the clients between the two.
type claims map[uint][]claim // by port

type claim struct {
	address server.Address
	user    string
}

func (c claims) add(user string, address server.Address) {
	c[address.StartPort] = append(c[address.StartPort], claim{address, user})
}

func (c claims) check(address server.Address) error {
	for _, other := range c[address.StartPort] {
		if other.address.Overlaps(address) {
			hint := ""
			if hosts := []string{address.Host, other.address.Host}; slices.Contains(hosts, "0.0.0.0") && slices.Contains(hosts, "::") {
				hint = " (0.0.0.0 and [::] each take both IPv4 and IPv6; for one alone, start the address with tcp4/ or tcp6/)"
			}
			return fmt.Errorf("the address %s is also used by %s%s", address.String(), other.user, hint)
		}
	}
	return nil
}

// withoutCovered drops those of a server's addresses whose clients another of them gets anyway,
// as in 0.0.0.0:9000 [::]:9000. An address that is written twice stays, to be refused.
func withoutCovered(addresses []server.Address) []server.Address {
	byPort := map[uint][]int{}
	dropped := make([]bool, len(addresses))
	for i, address := range addresses {
		for _, j := range byPort[address.StartPort] {
			switch earlier := addresses[j]; {
			case dropped[j] || address.IsUnixNetwork() || earlier.NetworkAddress == address.NetworkAddress:
			case earlier.Covers(address):
				dropped[i] = true
			case address.Covers(earlier):
				dropped[j] = true
			}
		}
		byPort[address.StartPort] = append(byPort[address.StartPort], i)
	}
	var kept []server.Address
	for i, address := range addresses {
		if !dropped[i] {
			kept = append(kept, address)
		}
	}
	return kept
}

// claimsOfCaddy returns the addresses of Caddy's HTTP app and admin endpoint.
func claimsOfCaddy(ctx caddy.Context) claims {
	admin, err := caddycompat.AdminAddress(ctx)
	if err != nil {
		ctx.Logger().Warn("the check that no server has the admin endpoint's address is off", zap.Error(err))
	}
	taken := claims{}
	take := func(user, text string) {
		addresses, _ := server.ParseAddresses(text) // what we cannot listen on cannot be ours as well
		for _, address := range addresses {
			taken.add(user, address)
		}
	}
	take("Caddy's admin endpoint; choose another port", admin)
	if app, err := ctx.AppIfConfigured("http"); err == nil { // Caddy reports that app's errors itself
		sites := app.(*caddyhttp.App)
		for _, host := range sites.Servers {
			for _, text := range streamAddresses(host) {
				take("Caddy's HTTP app; choose another port, or share this one with the ioloop listener wrapper", text)
			}
			if !awaitsGuard(host) {
				taken.addHTTP3(sites, host)
			}
		}
	}
	return taken
}

// streamAddresses returns those of a server's addresses for which Caddy opens a TCP or Unix socket. HTTP/3 alone needs none.
func streamAddresses(host *caddyhttp.Server) (addresses []string) {
	for i, address := range host.Listen {
		protocols := host.Protocols
		if i < len(host.ListenProtocols) && host.ListenProtocols[i] != nil {
			protocols = host.ListenProtocols[i]
		}
		if len(protocols) == 0 || slices.ContainsFunc(protocols, func(protocol string) bool { return protocol != "h3" && protocol != noProtocol }) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
