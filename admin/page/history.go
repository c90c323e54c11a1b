package page

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

const (
	sampleInterval = 5 * time.Second
	keptSamples    = 60
	// troubleSpan is how long something that was counted, such as a dropped datagram, stays a problem.
	troubleSpan = time.Minute
)

// A history reads the counters while any config has a page, so a reload keeps it and nothing else pays for it.
type history struct {
	mu       sync.Mutex
	pages    int
	stop     context.CancelFunc
	readings []observe.Stats // of the last troubleSpan, oldest first
	samples  []rates         // of all servers together
}

// rates are by the second, apart from open.
type rates struct{ open, admitted, refused, bytesIn, bytesOut float64 }

func useHistory(r *root.Root) *history {
	h := root.Get(r, func(*root.Root) *history { return new(history) })
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pages++
	if h.pages == 1 {
		ctx, stop := context.WithCancel(context.Background())
		h.stop, h.readings, h.samples = stop, nil, nil
		// Until then the old process's totals are missing, and would all seem to be new.
		handover.Of(r).AfterTakeOver(func() { go h.record(ctx, server.Of(r)) })
	}
	return h
}

func (h *history) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pages--
	if h.pages == 0 {
		h.stop()
	}
}

func (h *history) record(ctx context.Context, process *server.Process) {
	tick := time.Tick(sampleInterval)
	for ctx.Err() == nil {
		h.add(process.ReadStats())
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}

func (h *history) add(now observe.Stats) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.readings) > 0 {
		_, total := ratesIn(status.Period{Before: h.readings[len(h.readings)-1], Now: now})
		h.samples = append(h.samples[max(len(h.samples)-keptSamples+1, 0):], total)
	}
	h.readings = slices.DeleteFunc(h.readings, func(old observe.Stats) bool { return now.Uptime-old.Uptime >= troubleSpan })
	h.readings = append(h.readings, now)
}

// until returns the period that problems are taken from, the shorter one that rates are, and the samples.
func (h *history) until(now observe.Stats) (long, short status.Period, samples []rates) {
	h.mu.Lock()
	defer h.mu.Unlock()
	long = status.Period{Before: now, Now: now, Name: "in the last minute"}
	if len(h.readings) > 0 {
		long.Before = h.readings[0]
	}
	short = long
	for _, reading := range h.readings {
		if now.Uptime-reading.Uptime >= sampleInterval/2 {
			short.Before = reading
		}
	}
	return long, short, slices.Clone(h.samples)
}

func ratesIn(period status.Period) (byServer map[string]rates, total rates) {
	byServer = map[string]rates{}
	growth, seconds := period.Growth(), max(period.Length().Seconds(), 1)
	for _, s := range period.Now.Servers {
		g := growth[s.Name]
		r := rates{
			open: float64(s.Open), admitted: float64(max(g.Total-g.Refused(), 0)) / seconds, refused: float64(g.Refused()) / seconds,
			bytesIn: float64(g.BytesIn) / seconds, bytesOut: float64(g.BytesOut) / seconds,
		}
		byServer[s.Name] = r
		total = rates{total.open + r.open, total.admitted + r.admitted, total.refused + r.refused, total.bytesIn + r.bytesIn, total.bytesOut + r.bytesOut}
	}
	return byServer, total
}
