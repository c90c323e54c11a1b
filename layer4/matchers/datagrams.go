package matchers

import (
	"errors"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// requireDatagrams refuses a matcher that knows only UDP in a route that no UDP reaches.
func requireDatagrams(ctx caddy.Context) error {
	if _, route := layer4.PlaceOf(ctx); route != "" && layer4.NetworksOf(ctx)&layer4.Datagrams == 0 {
		return errors.New("it matches only UDP, and none comes here; give the server an address such as udp/:443")
	}
	return nil
}
