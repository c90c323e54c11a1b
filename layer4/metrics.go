package layer4

import (
	"errors"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
)

var collectors = []prometheus.Collector{surveyCollector{}}

// RegisterMetrics adds collectors to the metrics of every config. Call it from
// init. They belong to the process, so a reload does not reset them.
func RegisterMetrics(more ...prometheus.Collector) { collectors = append(collectors, more...) }

// ExposeMetrics adds all collectors to the registry that Caddy has made for a config, unless they are there.
func ExposeMetrics(ctx caddy.Context) error {
	for _, collector := range collectors {
		err := ctx.GetMetricsRegistry().Register(collector)
		if _, again := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !again {
			return err
		}
	}
	return nil
}

var (
	surveyed []*prometheus.Desc

	openMetric     = describe("connections_open", "Connections that are open.", "server")
	totalMetric    = describe("connections_total", "Connections accepted.", "server")
	closesMetric   = describe("closes_total", "Connections closed, by cause.", "server", "cause")
	bytesMetric    = describe("bytes_total", "Bytes from clients (in) and to them (out).", "server", "direction")
	loopOpenMetric = describe("loop_connections", "Connections on a loop.", "loop")
	loopBusyMetric = describe("loop_busy_seconds_total", "Time that a loop has worked. Its rate is the busy share.", "loop")
	loopLagMetric  = describe("loop_lag_seconds", "How long this scrape's callback waited for a loop.", "loop")
	droppedMetric  = describe("log_dropped_total", "Log entries dropped because the log could not keep up, or could not be written.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("caddy_ioloop_"+name, help, labels, nil)
	surveyed = append(surveyed, desc)
	return desc
}

// surveyCollector does its work when it is scraped, and none before.
type surveyCollector struct{}

func (surveyCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range surveyed {
		descs <- desc
	}
}

func (surveyCollector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
	}

	figures := Survey()
	counter(droppedMetric, float64(figures.DroppedLogs))
	for i, loop := range figures.Loops {
		gauge(loopOpenMetric, float64(loop.Connections), strconv.Itoa(i))
		counter(loopBusyMetric, loop.Busy.Seconds(), strconv.Itoa(i))
		gauge(loopLagMetric, loop.Lag.Seconds(), strconv.Itoa(i))
	}
	for _, server := range figures.Servers {
		gauge(openMetric, float64(server.Open), server.Name)
		counter(totalMetric, float64(server.Total), server.Name)
		counter(bytesMetric, float64(server.BytesIn), server.Name, "in")
		counter(bytesMetric, float64(server.BytesOut), server.Name, "out")
		for cause, n := range server.Closes {
			counter(closesMetric, float64(n), server.Name, cause.String())
		}
	}
}
