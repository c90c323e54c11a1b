// Package meter is an ioloop handler that counts the lines that clients send, whatever handler follows it.
package meter

import (
	"bytes"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

var linesTotal = prometheus.NewCounterVec(
	prometheus.CounterOpts{Name: "meter_lines_total", Help: "Lines that clients have sent."}, []string{"server"})

func init() {
	caddy.RegisterModule(new(Handler))
	layer4.RegisterMetrics(linesTotal)
}

// Handler counts lines, and logs each connection's count when it closes.
type Handler struct {
	// Label names the connection in the log. It takes placeholders.
	Label string `json:"label,omitempty"`

	label layer4.Template
	lines prometheus.Counter
}

// CaddyModule gives the handler its name: meter.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.meter", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads: meter { label <text> }
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{"label": directive.String(&h.Label)})
}

// Provision does once for each config what would be slow for each connection.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	server, _ := layer4.PlaceOf(ctx)
	h.lines = linesTotal.WithLabelValues(server)
	h.label, err = layer4.CompileTemplate(h.Label)
	h.label.Require(ctx)
	return err
}

// Handle leaves a filter on the connection, and passes it on.
func (h *Handler) Handle(c *layer4.Conn) {
	lines := 0
	c.FilterInput(eventloop.Filter{Data: func(p []byte) []byte {
		n := bytes.Count(p, []byte("\n"))
		lines += n
		h.lines.Add(float64(n))
		return p
	}})
	c.OnClose(func(eventloop.Cause, error) {
		label, err := h.label.Expand(c)
		layer4.Log().Info("metered", c.LogField(), zap.String("label", label), zap.Int("lines", lines), zap.Error(err))
	})
	c.Next()
}
