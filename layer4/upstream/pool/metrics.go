package pool

import (
	"slices"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/internal/metrics"
)

func init() { layer4.RegisterMetrics(metrics.NewCollector(readMetrics)) }

func readMetrics() metrics.Reading {
	r := Of(root.Process())
	reading := metrics.Reading{Table: r.metrics}
	for _, u := range r.Upstreams() {
		if !u.Removed || u.Connections > 0 {
			draining := slices.ContainsFunc(u.Overrides, func(o Override) bool { return o.Drain })
			reading.Upstreams = append(reading.Upstreams, metrics.Upstream{Address: u.Address, Healthy: u.State == Up, Draining: draining, Connections: u.Connections})
		}
	}
	for _, p := range r.Pools() {
		reading.Pools = append(reading.Pools, metrics.Pool{Place: metrics.Place(p.Place), Available: p.Available, Waiting: p.Waiting})
	}
	return reading
}
