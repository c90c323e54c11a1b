package upstream

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// openHostLabel stands for all hosts with placeholders, whose values a client may have chosen.
const openHostLabel = "dynamic"

// stats are a member's counters. Its series go when it does.
type stats struct {
	dialSeconds       prometheus.Observer
	dialErrors        atomic.Int64
	bytesIn, bytesOut atomic.Int64
	closes            [eventloop.NumCauses]atomic.Int64
}

func newStats(label string) *stats { return &stats{dialSeconds: dialSeconds.WithLabelValues(label)} }

var (
	anyOpenHost   atomic.Bool
	openHostStats = sync.OnceValue(func() *stats {
		anyOpenHost.Store(true)
		return newStats(openHostLabel)
	})

	dialSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "caddy_ioloop_upstream_dial_duration_seconds",
		Help:    "Time to resolve, connect to and shake hands with an upstream that answered.",
		Buckets: []float64{.0005, .002, .01, .05, .25, 1, 5},
	}, []string{"upstream"})

	healthyDesc     = describe("upstream_healthy", "1 if the upstream is up. Of several checks, the best counts.", "upstream")
	drainingDesc    = describe("upstream_draining", "1 if an operator is draining the upstream.", "upstream")
	connectionsDesc = describe("upstream_connections", "Open connections to the upstream.", "upstream")
	dialErrorsDesc  = describe("upstream_dial_errors_total", "Attempts to connect a client to an upstream that failed.", "upstream")
	closesDesc      = describe("upstream_closes_total", "Connections to the upstream that have closed, by cause.", "upstream", "cause")
	bytesDesc       = describe("upstream_bytes_total", "Bytes from the upstream (in) and to it (out), on connections that have closed.", "upstream", "direction")
	availableDesc   = describe("upstreams_available", "A route's upstreams that are up and may have new clients.", "server", "route")
	waitingDesc     = describe("upstream_waiting", "A route's clients that are waiting for an upstream.", "server", "route")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("caddy_ioloop_"+name, help, labels, nil)
}

func init() { layer4.RegisterMetrics(dialSeconds, collector{}) }

// collector does its work when it is scraped.
type collector struct{}

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		healthyDesc, drainingDesc, connectionsDesc, dialErrorsDesc, closesDesc, bytesDesc, availableDesc, waitingDesc,
	} {
		descs <- desc
	}
}

func (collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	oneIf := map[bool]int{true: 1}
	for _, u := range Upstreams() {
		gauge(healthyDesc, oneIf[u.State == Up], u.Address)
		gauge(drainingDesc, oneIf[u.Draining], u.Address)
		gauge(connectionsDesc, u.Connections, u.Address)
	}

	byPlace := map[Place]PoolStatus{}
	for _, p := range Pools() {
		if other, shared := byPlace[p.Place]; shared { // a route has several if it has a tee
			p.Available, p.Waiting = min(p.Available, other.Available), p.Waiting+other.Waiting
		}
		byPlace[p.Place] = p
	}
	for place, p := range byPlace {
		gauge(availableDesc, p.Available, place.Server, place.Route)
		gauge(waitingDesc, p.Waiting, place.Server, place.Route)
	}

	causes := eventloop.Causes()
	for label, s := range registry.allStats() {
		s.collect(metrics, label, causes)
	}
}

func (r *members) allStats() map[string]*stats {
	r.Lock()
	defer r.Unlock()
	all := map[string]*stats{}
	for name, m := range r.byName {
		all[name] = m.stats
	}
	if anyOpenHost.Load() {
		all[openHostLabel] = openHostStats()
	}
	return all
}

func (s *stats) collect(metrics chan<- prometheus.Metric, label string, causes []eventloop.Cause) {
	counter := func(desc *prometheus.Desc, value *atomic.Int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value.Load()), labels...)
	}
	counter(dialErrorsDesc, &s.dialErrors, label)
	counter(bytesDesc, &s.bytesIn, label, "in")
	counter(bytesDesc, &s.bytesOut, label, "out")
	for _, cause := range causes {
		if closes := &s.closes[cause]; closes.Load() > 0 {
			counter(closesDesc, closes, label, cause.String())
		}
	}
}
