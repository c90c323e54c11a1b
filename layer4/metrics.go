package layer4

import "github.com/prometheus/client_golang/prometheus"

var collectors []prometheus.Collector

// RegisterMetrics, called from init, adds collectors to the metrics of every
// config. They belong to the process, so a reload does not reset them.
func RegisterMetrics(more ...prometheus.Collector) { collectors = append(collectors, more...) }
