package main

import (
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

var (
	tickers      = prometheus.NewGauge(prometheus.GaugeOpts{Name: "caddy_ioloop_test_tickers"})
	configs      = prometheus.NewGauge(prometheus.GaugeOpts{Name: "caddy_ioloop_test_configs"})
	flushedBytes = prometheus.NewGauge(prometheus.GaugeOpts{Name: "caddy_ioloop_test_flushed_bytes"})
)

func init() {
	caddy.RegisterModule(new(Batcher))
	layer4.RegisterMetrics(tickers, configs, flushedBytes)
}

// Batcher is a third party's handler, which counts input in a batch for each loop, and flushes that on a ticker.
type Batcher struct{ batches layer4.PerLoop[*batch] }

type batch struct{ bytes int }

func (b *batch) flush() {
	flushedBytes.Add(float64(b.bytes))
	b.bytes = 0
}

// CaddyModule implements caddy.Module.
func (*Batcher) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.test_batch", New: func() caddy.Module { return new(Batcher) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (*Batcher) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Provision counts the configs that can still send the handler a client.
func (*Batcher) Provision(ctx caddy.Context) error {
	app, err := layer4.AppOf(ctx)
	if err == nil {
		configs.Inc()
		app.OnRouted(configs.Dec)
	}
	return err
}

// Handle implements layer4.Handler.
func (h *Batcher) Handle(c *layer4.Conn) {
	b := h.batches.For(c, newBatch)
	c.FilterInput(eventloop.Filter{Data: func(p []byte) []byte {
		b.bytes += len(p)
		return p
	}})
	c.OnClose(func(eventloop.Cause, error) { b.bytes += 100 })
	c.Next()
}

func newBatch(owner eventloop.Owner) *batch {
	b := new(batch)
	tickers.Inc()
	eventloop.CallEvery(owner, 10*time.Millisecond, b.flush)
	eventloop.NewFuture[any](owner).AddDoneCallback(func(any, error) {
		b.flush()
		tickers.Dec()
	})
	return b
}
