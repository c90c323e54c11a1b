package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Reading is the state of a process's upstreams at one scrape.
type Reading struct {
	Upstreams []Upstream
	Pools     []Pool
	Table     *Table
}

// An Upstream is an address's gauges.
type Upstream struct {
	Address           string
	Healthy, Draining bool
	Connections       int
}

// A Pool is a pool's gauges.
type Pool struct {
	Place              Place
	Available, Waiting int
}

// A Place is a pool's labels.
type Place struct{ Pool, Server, Route string }

// NewCollector returns a collector that calls read when it is scraped.
func NewCollector(read func() Reading) prometheus.Collector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("caddy_ioloop_"+name, help, labels, nil)
	}
	return &collector{
		read:        read,
		healthy:     describe("upstream_healthy", "1 if the upstream is up. Of several checks, the best counts.", "upstream"),
		draining:    describe("upstream_draining", "1 if an operator is draining the upstream, in any pool.", "upstream"),
		connections: describe("upstream_connections", "Open connections to the upstream.", "upstream"),
		dialErrors:  describe("upstream_dial_errors_total", "Attempts to connect a client to an upstream that failed.", "upstream"),
		closes:      describe("upstream_closes_total", "Connections to the upstream that have closed, by cause.", "upstream", "cause"),
		bytes: describe("upstream_bytes_total",
			"Bytes from the upstream (in) and to it (out), on connections that have closed.", "upstream", "direction"),
		available: describe("upstreams_available", "A pool's upstreams that are up and may have new clients.", "pool", "server", "route"),
		waiting:   describe("upstream_waiting", "A pool's clients that are waiting for an upstream.", "pool", "server", "route"),
	}
}

type collector struct {
	read func() Reading

	healthy, draining, connections, dialErrors, closes, bytes, available, waiting *prometheus.Desc
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.healthy, c.draining, c.connections, c.dialErrors, c.closes, c.bytes, c.available, c.waiting} {
		descs <- desc
	}
	NewTable().dialSeconds.Describe(descs)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	r := c.read()
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	for _, u := range r.Upstreams {
		gauge(c.healthy, oneIf[u.Healthy], u.Address)
		gauge(c.draining, oneIf[u.Draining], u.Address)
		gauge(c.connections, u.Connections, u.Address)
	}

	byPlace := map[Place]Pool{}
	for _, p := range r.Pools {
		if other, shared := byPlace[p.Place]; shared { // a route has several if it has a tee
			p.Available, p.Waiting = min(p.Available, other.Available), p.Waiting+other.Waiting
		}
		byPlace[p.Place] = p
	}
	for place, p := range byPlace {
		gauge(c.available, p.Available, place.Pool, place.Server, place.Route)
		gauge(c.waiting, p.Waiting, place.Pool, place.Server, place.Route)
	}

	counter := func(desc *prometheus.Desc, value *atomic.Int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value.Load()), labels...)
	}
	causes := eventloop.Causes()
	for label, s := range r.Table.All() {
		counter(c.dialErrors, &s.DialErrors, label)
		counter(c.bytes, &s.BytesIn, label, "in")
		counter(c.bytes, &s.BytesOut, label, "out")
		for _, cause := range causes {
			if closes := &s.Closes[cause]; closes.Load() > 0 {
				counter(c.closes, closes, label, cause.String())
			}
		}
	}
	r.Table.dialSeconds.Collect(out)
}
