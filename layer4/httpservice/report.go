package httpservice

import (
	"errors"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A handler gives these to Report, beside the errors of package httpclient.
var (
	// ErrUnwanted says that a response was well formed, but not one that the handler can use.
	ErrUnwanted = errors.New("the service's answer cannot be used")
	// ErrOverloaded says that the handler had no room for a response.
	ErrOverloaded = errors.New("there is no room for the response")
)

var (
	durations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "caddy_ioloop_fetch_duration_seconds",
		Help:    "How long the HTTP requests of fetch and lookup took, the failed ones included.",
		Buckets: []float64{.001, .005, .025, .1, .5, 2, 10},
	}, []string{"handler", "service"})
	failures = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "caddy_ioloop_fetch_errors_total",
		Help: "The HTTP requests of fetch and lookup that failed.",
	}, []string{"handler", "service", "reason"})
)

func init() { layer4.RegisterMetrics(durations, failures) }

type reporter struct {
	message   string
	durations prometheus.Observer
	failures  *prometheus.CounterVec
}

func newReporter(handler, service string) *reporter {
	labels := prometheus.Labels{"handler": handler, "service": service}
	return &reporter{
		message:   handler + ": a request to " + service + " failed",
		durations: durations.With(labels),
		failures:  failures.MustCurryWith(labels),
	}
}

// Report counts a request and logs it if it failed, unless it was cancelled. Call it on conn's loop.
func (r *reporter) Report(conn *layer4.Client, began time.Time, err error) {
	if errors.Is(err, eventloop.ErrCanceled) {
		return
	}
	r.durations.Observe(time.Since(began).Seconds())
	if err != nil {
		r.failures.WithLabelValues(reason(err)).Inc()
		layer4.Log().Warn(r.message, conn.LogField(), zap.Error(err))
	}
}

func reason(err error) string {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "timeout"
	case errors.Is(err, httpclient.ErrBodyTooLarge):
		return "too_large"
	case errors.Is(err, httpclient.ErrQueueFull), errors.Is(err, ErrOverloaded):
		return "overloaded"
	case errors.Is(err, httpclient.ErrBadResponse), errors.Is(err, httpclient.ErrIncomplete), errors.Is(err, ErrUnwanted):
		return "bad_response"
	}
	return "unreachable"
}
