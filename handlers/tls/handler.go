package tls

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/matchers"
)

var (
	handshakes = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "caddy_ioloop_tls_handshakes_total",
		Help: "TLS handshakes with clients, by how they ended.",
	}, []string{"outcome"})

	completed     = handshakes.WithLabelValues("completed")
	resumed       = handshakes.WithLabelValues("resumed")
	challenged    = handshakes.WithLabelValues("acme_challenge")
	noCertificate = handshakes.WithLabelValues("no_certificate")
	refused       = handshakes.WithLabelValues("refused")
	timedOut      = handshakes.WithLabelValues("timeout")
	failed        = handshakes.WithLabelValues("failed")
)

func init() { layer4.RegisterMetrics(handshakes) }

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	a := &attempt{handler: h, routeProtocol: matchers.TakeALPN(&c.Client)}
	if c.Forwarded() {
		a.forwarded = &forwardedConn{remote: c.RemoteAddr(), local: c.LocalAddr()}
	}
	ctx := context.WithValue(context.Background(), attemptKey{}, a)
	c.AcceptTLS(ctx, h.config, time.Duration(h.HandshakeTimeout)).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err != nil {
			if name := a.serverName.Load(); name != nil {
				c.SetServerName(strings.ToLower(*name))
			}
			reportFailure(c, err)
			return
		}
		c.SetServerName("") // the stream knows it now
		dial.NoteTLSEnded(&c.Client)
		state := c.TLS()
		switch {
		case state.NegotiatedProtocol == acmeProtocol:
			challenged.Inc()
			c.Close() // no policy has admitted this client
			return
		case state.DidResume:
			resumed.Inc()
		default:
			completed.Inc()
		}
		c.Next()
	})
}

// Prelude implements layer4.Prelude: a PROXY header may come inside TLS.
func (*Handler) Prelude() {}

func reportFailure(c *layer4.Conn, err error) {
	_, isMissing := errors.AsType[*missingCertificateError](err)
	switch {
	case isMissing:
		noCertificate.Inc()
		layer4.Log().Warn("no certificate for a TLS client; give its name to automate or to a site, or if it sent none, set default_sni in a connection_policy",
			c.LogField(), zap.String("server_name", layer4.Printable(c.ServerName())), zap.String("error", layer4.Printable(err.Error())))
	case errors.Is(err, errRefused):
		refused.Inc()
	case errors.Is(err, os.ErrDeadlineExceeded):
		timedOut.Inc()
	default:
		failed.Inc()
	}
}
