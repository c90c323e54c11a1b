package upgrade

import (
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// shareUpstreams has drains last through an upgrade, and old processes report their connections to each upstream.
func shareUpstreams(x *handover.Exchange) {
	handover.Carry(x, "drains", upstream.Drains, upstream.InheritDrains)
	handover.Count(x, "upstreams", func() map[string]int64 {
		open := map[string]int64{}
		for _, u := range upstream.Upstreams() {
			if u.Connections > 0 {
				open[u.Address] = int64(u.Connections)
			}
		}
		return open
	}, func(string, int64) {})
}
