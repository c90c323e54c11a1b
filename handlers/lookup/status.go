package lookup

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// Caches are those of all the lookup handlers in a process.
type Caches struct {
	byDirective     *caddy.UsagePool // so that a reload keeps those of the directives that it leaves as they were
	countsByService sync.Map
}

// Of returns a process's Caches.
func Of(r *root.Root) *Caches {
	return root.Get(r, func(*root.Root) *Caches { return &Caches{byDirective: caddy.NewUsagePool()} })
}

// Stats describe the lookups at one service. The counts are of connections, since the process started.
type Stats struct {
	// Service is the host and port of the URL.
	Service string `json:"service"`
	// Entries is how many answers are cached.
	Entries int64 `json:"entries"`
	// Hits were answered from the cache.
	Hits uint64 `json:"hits"`
	// Misses caused a request.
	Misses uint64 `json:"misses"`
	// Shared waited for another connection's request.
	Shared uint64 `json:"shared"`
	// Stale are those misses and shared ones that got an expired answer, because the request failed.
	Stale uint64 `json:"stale"`
	// Failure says why the latest request failed, if it did.
	Failure string `json:"failure,omitempty"`
}

// Status returns the statistics of each service in use, by name. Any goroutine may call it.
func (all *Caches) Status() []Stats {
	byService := map[string]Stats{}
	for _, shared := range all.byDirective.Range {
		c := shared.(*cache)
		byService[c.service] = Stats{
			Service: c.service, Entries: byService[c.service].Entries + c.size.Load(),
			Hits: c.counts.hits.Load(), Misses: c.counts.misses.Load(), Shared: c.counts.shared.Load(), Stale: c.counts.stale.Load(),
			Failure: *cmp.Or(c.counts.failure.Load(), new(string)),
		}
	}
	return slices.SortedFunc(maps.Values(byService), func(a, b Stats) int { return strings.Compare(a.Service, b.Service) })
}

// Purge empties every cache, and returns how many answers that dropped. Any goroutine may call it.
func (all *Caches) Purge() (dropped int) {
	for _, shared := range all.byDirective.Range {
		dropped += shared.(*cache).purge()
	}
	return dropped
}

// counts are by service, so that they outlast a change to a directive.
type counts struct {
	hits, misses, shared, stale atomic.Uint64
	failure                     atomic.Pointer[string]
}

func (c *counts) recordResult(err error) {
	switch {
	case err == nil:
		c.failure.Store(nil)
	case !errors.Is(err, eventloop.ErrCanceled):
		c.failure.Store(new(err.Error()))
	}
}

func (all *Caches) countsOf(service string) *counts {
	found, _ := all.countsByService.LoadOrStore(service, new(counts))
	return found.(*counts)
}

var (
	lookupsMetric = prometheus.NewDesc("caddy_ioloop_lookups_total",
		"Connections that were looked up, by where their answer came from.", []string{"service", "result"}, nil)
	staleMetric = prometheus.NewDesc("caddy_ioloop_lookup_stale_total",
		"Connections that got an expired answer, because the service failed.", []string{"service"}, nil)
	entriesMetric = prometheus.NewDesc("caddy_ioloop_lookup_cache_entries",
		"Answers in the lookup caches.", []string{"service"}, nil)
)

// collector is Status as Prometheus wants it.
type collector struct{}

func (collector) Describe(to chan<- *prometheus.Desc) {
	to <- lookupsMetric
	to <- staleMetric
	to <- entriesMetric
}

func (collector) Collect(to chan<- prometheus.Metric) {
	for _, s := range Of(root.Process()).Status() {
		for result, count := range map[string]uint64{"hit": s.Hits, "miss": s.Misses, "shared": s.Shared} {
			to <- prometheus.MustNewConstMetric(lookupsMetric, prometheus.CounterValue, float64(count), s.Service, result)
		}
		to <- prometheus.MustNewConstMetric(staleMetric, prometheus.CounterValue, float64(s.Stale), s.Service)
		to <- prometheus.MustNewConstMetric(entriesMetric, prometheus.GaugeValue, float64(s.Entries), s.Service)
	}
}
