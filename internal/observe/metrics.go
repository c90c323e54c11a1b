package observe

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	descriptions []*prometheus.Desc

	openMetric     = describe("connections_open", "Connections that are open.", "server")
	totalMetric    = describe("connections_total", "Connections accepted.", "server")
	closesMetric   = describe("closes_total", "Connections closed, by cause.", "server", "cause")
	bytesMetric    = describe("bytes_total", "Bytes from clients (in) and to them (out).", "server", "direction")
	sessionsMetric = describe("sessions_open", "Those of the open connections that are UDP sessions.", "server")
	dropsMetric    = describe("datagrams_dropped_total", "Datagrams dropped, by reason.", "server", "reason")
	loopOpenMetric = describe("loop_connections", "Connections on a loop.", "loop")
	loopBusyMetric = describe("loop_busy_seconds_total", "Time that a loop has worked. Its rate is the busy share.", "loop")
	loopLagMetric  = describe("loop_lag_seconds", "How long this scrape's callback waited for a loop.", "loop")
	droppedMetric  = describe("log_dropped_total", "Log entries dropped because the log could not keep up, or could not be written.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("caddy_ioloop_"+name, help, labels, nil)
	descriptions = append(descriptions, desc)
	return desc
}

// A Collector turns stats into metrics. It reads them when it is scraped, and does no work before.
type Collector func() Stats

// Describe implements prometheus.Collector.
func (Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (read Collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
	}

	stats := read()
	counter(droppedMetric, float64(stats.DroppedLogs))
	for i, loop := range stats.Loops {
		gauge(loopOpenMetric, float64(loop.Connections), strconv.Itoa(i))
		counter(loopBusyMetric, loop.Busy.Seconds(), strconv.Itoa(i))
		gauge(loopLagMetric, loop.Lag.Seconds(), strconv.Itoa(i))
	}
	for _, server := range stats.Servers {
		gauge(openMetric, float64(server.Open), server.Name)
		counter(totalMetric, float64(server.Total), server.Name)
		counter(bytesMetric, float64(server.BytesIn), server.Name, "in")
		counter(bytesMetric, float64(server.BytesOut), server.Name, "out")
		if server.Drops != nil {
			gauge(sessionsMetric, float64(server.OpenSessions), server.Name)
		}
		for reason, n := range server.Drops {
			counter(dropsMetric, float64(n), server.Name, reason)
		}
		for cause, n := range server.Closes {
			counter(closesMetric, float64(n), server.Name, cause)
		}
	}
}
