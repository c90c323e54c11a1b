package layer4

import (
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Loops returns the loops that new clients go to. There are none until a config is active. Do not change the slice.
func Loops() []*eventloop.Loop { return installed.loops() }

// Log returns the logger for code on a loop, where a config's own would block.
// Entries go to the current config's logger from another goroutine, so their
// fields must not change afterwards. A message that repeats is thinned out: put
// in the message what makes an entry worth having, and in fields the rest.
func Log() *zap.Logger { return installed.log() }

// Printable escapes, as Go would, all but printable ASCII, so that a peer's text cannot control a terminal.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	quoted := strconv.QuoteToASCII(text)
	return quoted[1 : len(quoted)-1]
}

// RegisterMetrics adds collectors to the metrics of every config. Call it from
// init. They belong to the process, so a reload does not reset them.
func RegisterMetrics(more ...prometheus.Collector) {
	installed.collectors = append(installed.collectors, more...)
}

// An App is the config that a module is part of. Call its methods from the module's Provision.
type App interface {
	// OnStart has f run when the config starts, which under `caddy validate` is never. An error fails the config.
	OnStart(f func() error)

	// OnActive has f run once all of Caddy's config has loaded, just before it gets its first
	// client. On a reload that is before the old config's Cleanup. For a config that fails, f never runs.
	OnActive(f func())

	// OnRouted has f run, off the loops, once the config has ended or failed and its last client has reached
	// a [Terminal] handler or closed. Until then a handler can get a new client, even after its Cleanup.
	OnRouted(f func())
}

// AppOf returns the app of the config that is being provisioned.
func AppOf(ctx caddy.Context) (App, error) {
	if app := scopeOf(ctx).server.App; app != nil {
		return app, nil
	}
	app, err := ctx.App("ioloop")
	if err != nil {
		return nil, err
	}
	return app.(App), nil
}
