// Package metrics has the counters of upstreams, and gives them to Prometheus with the state of their pools.
package metrics

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// OpenHostLabel stands for all hosts with placeholders, whose values a client may have chosen.
const OpenHostLabel = "dynamic"

// Stats are an address's counters. Its series go when it does.
type Stats struct {
	DialSeconds       prometheus.Observer
	DialErrors        atomic.Int64
	BytesIn, BytesOut atomic.Int64
	Closes            [eventloop.NumCauses]atomic.Int64
}

// A Table has a process's Stats. No loop may call its methods.
type Table struct {
	dialSeconds *prometheus.HistogramVec

	lock    sync.Mutex
	byLabel map[string]*Stats
}

// NewTable returns an empty Table.
func NewTable() *Table {
	return &Table{byLabel: map[string]*Stats{}, dialSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "caddy_ioloop_upstream_dial_duration_seconds",
		Help:    "Time to resolve, connect to and shake hands with an upstream that answered.",
		Buckets: []float64{.0005, .002, .01, .05, .25, 1, 5},
	}, []string{"upstream"})}
}

// Of returns a label's Stats, which are made on first use.
func (t *Table) Of(label string) *Stats {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.byLabel[label] == nil {
		t.byLabel[label] = &Stats{DialSeconds: t.dialSeconds.WithLabelValues(label)}
	}
	return t.byLabel[label]
}

// Forget ends a label's series.
func (t *Table) Forget(label string) {
	t.lock.Lock()
	defer t.lock.Unlock()
	delete(t.byLabel, label)
	t.dialSeconds.DeleteLabelValues(label)
}

// All returns the Stats by label.
func (t *Table) All() map[string]*Stats {
	t.lock.Lock()
	defer t.lock.Unlock()
	return maps.Clone(t.byLabel)
}
