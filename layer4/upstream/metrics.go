package upstream

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// dynamicLabel stands for all addresses with placeholders, whose values a client may have chosen.
const dynamicLabel = "dynamic"

var (
	byUpstream = []string{"upstream"}

	dialSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "caddy_ioloop_upstream_dial_duration_seconds",
		Help:    "Time to resolve, connect to and shake hands with an upstream that answered.",
		Buckets: []float64{.0005, .002, .01, .05, .25, 1, 5},
	}, byUpstream)
	dialErrors = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "caddy_ioloop_upstream_dial_errors_total",
		Help: "Attempts to connect a client to an upstream that failed.",
	}, byUpstream)

	healthyDesc     = prometheus.NewDesc("caddy_ioloop_upstream_healthy", "1 if the upstream is up, 0 if it is failing or down.", byUpstream, nil)
	drainingDesc    = prometheus.NewDesc("caddy_ioloop_upstream_draining", "1 if an operator is draining the upstream.", byUpstream, nil)
	connectionsDesc = prometheus.NewDesc("caddy_ioloop_upstream_connections", "Open connections to the upstream.", byUpstream, nil)
)

func init() { layer4.RegisterMetrics(dialSeconds, dialErrors, statusCollector{}) }

// statusCollector reads the gauges when they are asked for, so connections pay nothing for them.
type statusCollector struct{}

func (statusCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- healthyDesc
	descs <- drainingDesc
	descs <- connectionsDesc
}

func (statusCollector) Collect(metrics chan<- prometheus.Metric) {
	oneIf := map[bool]float64{true: 1}
	for _, u := range Upstreams() {
		metrics <- prometheus.MustNewConstMetric(healthyDesc, prometheus.GaugeValue, oneIf[u.State == Up], u.Address)
		metrics <- prometheus.MustNewConstMetric(drainingDesc, prometheus.GaugeValue, oneIf[u.Draining], u.Address)
		metrics <- prometheus.MustNewConstMetric(connectionsDesc, prometheus.GaugeValue, float64(u.Connections), u.Address)
	}
}
