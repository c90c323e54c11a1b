package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

const (
	sampleInterval = 5 * time.Second
	keptSamples    = 60
)

// histories holds one history while any config has a status page, so a reload keeps it and nothing else pays for it.
var histories = caddy.NewUsagePool()

// A history is the last five minutes of all servers together.
type history struct {
	stop context.CancelFunc

	mu      sync.Mutex
	samples []sample
}

// A sample has rates by the second, since the one before.
type sample struct{ open, accepted, bytesIn, bytesOut float64 }

func useHistory() *history {
	h, _, _ := histories.LoadOrNew("", func() (caddy.Destructor, error) {
		ctx, stop := context.WithCancel(context.Background())
		h := &history{stop: stop}
		go h.record(ctx)
		return h, nil
	})
	return h.(*history)
}

// release may be called on nil, for a page that failed to load.
func (h *history) release() (err error) {
	if h != nil {
		_, err = histories.Delete("")
	}
	return err
}

// Destruct implements caddy.Destructor.
func (h *history) Destruct() error {
	h.stop()
	return nil
}

func (h *history) record(ctx context.Context) {
	before := server.Of(root.Process()).ReadStats()
	for tick := time.Tick(sampleInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		now := server.Of(root.Process()).ReadStats()
		h.mu.Lock()
		h.samples = append(h.samples[max(len(h.samples)-keptSamples+1, 0):], sampleBetween(before, now))
		h.mu.Unlock()
		before = now
	}
}

// sampleBetween goes server by server, because one that a reload removes takes its totals with it.
func sampleBetween(before, now observe.Stats) (s sample) {
	earlier, elapsed := map[string]observe.ServerStats{}, (now.Uptime - before.Uptime).Seconds()
	for _, server := range before.Servers {
		earlier[server.Name] = server
	}
	rate := func(growth int64) float64 { return max(float64(growth), 0) / elapsed }
	for _, server := range now.Servers {
		s.open += float64(server.Open)
		s.accepted += rate(server.Total - earlier[server.Name].Total)
		s.bytesIn += rate(server.BytesIn - earlier[server.Name].BytesIn)
		s.bytesOut += rate(server.BytesOut - earlier[server.Name].BytesOut)
	}
	return s
}

func (h *history) latest() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}
