package pool

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// openHostLabel stands for all hosts with placeholders, whose values a client may have chosen.
const openHostLabel = "dynamic"

// stats are an address's counters. Its series go when it does.
type stats struct {
	dialSeconds       prometheus.Observer
	dialErrors        atomic.Int64
	bytesIn, bytesOut atomic.Int64
	closes            [eventloop.NumCauses]atomic.Int64
}

// metrics are guarded by the registry's lock.
type metrics struct {
	dialSeconds *prometheus.HistogramVec
	byLabel     map[string]*stats
}

func newMetrics() *metrics {
	return &metrics{byLabel: map[string]*stats{}, dialSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "caddy_ioloop_upstream_dial_duration_seconds",
		Help:    "Time to resolve, connect to and shake hands with an upstream that answered.",
		Buckets: []float64{.0005, .002, .01, .05, .25, 1, 5},
	}, []string{"upstream"})}
}

func (m *metrics) of(label string) *stats {
	if m.byLabel[label] == nil {
		m.byLabel[label] = &stats{dialSeconds: m.dialSeconds.WithLabelValues(label)}
	}
	return m.byLabel[label]
}

func (m *metrics) forget(label string) {
	delete(m.byLabel, label)
	m.dialSeconds.DeleteLabelValues(label)
}

func init() {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("caddy_ioloop_"+name, help, labels, nil)
	}
	layer4.RegisterMetrics(&collector{
		healthy:     describe("upstream_healthy", "1 if the upstream is up. Of several checks, the best counts.", "upstream"),
		draining:    describe("upstream_draining", "1 if an operator is draining the upstream, in any pool.", "upstream"),
		connections: describe("upstream_connections", "Open connections to the upstream.", "upstream"),
		dialErrors:  describe("upstream_dial_errors_total", "Attempts to connect a client to an upstream that failed.", "upstream"),
		closes:      describe("upstream_closes_total", "Connections to the upstream that have closed, by cause.", "upstream", "cause"),
		bytes: describe("upstream_bytes_total",
			"Bytes from the upstream (in) and to it (out), on connections that have closed.", "upstream", "direction"),
		available: describe("upstreams_available", "A pool's upstreams that are up and may have new clients.", "pool", "server", "route"),
		waiting:   describe("upstream_waiting", "A pool's clients that are waiting for an upstream.", "pool", "server", "route"),
	})
}

// A collector does its work when it is scraped.
type collector struct {
	healthy, draining, connections, dialErrors, closes, bytes, available, waiting *prometheus.Desc
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.healthy, c.draining, c.connections, c.dialErrors, c.closes, c.bytes, c.available, c.waiting} {
		descs <- desc
	}
	newMetrics().dialSeconds.Describe(descs)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	r := Of(root.Process())
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	for _, u := range r.Upstreams() {
		if u.Removed && u.Connections == 0 {
			continue
		}
		gauge(c.healthy, oneIf[u.State == Up], u.Address)
		gauge(c.draining, oneIf[slices.ContainsFunc(u.Overrides, func(o Override) bool { return o.Drain })], u.Address)
		gauge(c.connections, u.Connections, u.Address)
	}

	byPlace := map[Place]PoolStatus{}
	for _, p := range r.Pools() {
		if other, shared := byPlace[p.Place]; shared { // a route has several if it has a tee
			p.Available, p.Waiting = min(p.Available, other.Available), p.Waiting+other.Waiting
		}
		byPlace[p.Place] = p
	}
	for place, p := range byPlace {
		gauge(c.available, p.Available, place.Pool, place.Server, place.Route)
		gauge(c.waiting, p.Waiting, place.Pool, place.Server, place.Route)
	}

	r.lock.Lock()
	all := maps.Clone(r.metrics.byLabel)
	r.lock.Unlock()
	counter := func(desc *prometheus.Desc, value *atomic.Int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value.Load()), labels...)
	}
	causes := eventloop.Causes()
	for label, s := range all {
		counter(c.dialErrors, &s.dialErrors, label)
		counter(c.bytes, &s.bytesIn, label, "in")
		counter(c.bytes, &s.bytesOut, label, "out")
		for _, cause := range causes {
			if closes := &s.closes[cause]; closes.Load() > 0 {
				counter(c.closes, closes, label, cause.String())
			}
		}
	}
	r.metrics.dialSeconds.Collect(out)
}
