package tls

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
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

// routeProtocolKey carries the ALPN protocol that the route matched to the handshake's goroutine.
type routeProtocolKey struct{}

// forwardedKey carries there the addresses that another proxy gave.
type forwardedKey struct{}

type forwardedConn struct {
	net.Conn
	remote, local netip.AddrPort
}

func (c forwardedConn) RemoteAddr() net.Addr { return eventloop.NetAddr(c.remote) }
func (c forwardedConn) LocalAddr() net.Addr  { return eventloop.NetAddr(c.local) }

// useClientAddrs has policies and certificates chosen by the client's addresses, and not by a load balancer's.
func useClientAddrs(hello *tls.ClientHelloInfo) {
	if forwarded, ok := hello.Context().Value(forwardedKey{}).(forwardedConn); ok {
		forwarded.Conn = hello.Conn
		hello.Conn = forwarded
	}
}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	ctx := context.WithValue(context.Background(), handlerKey{}, h)
	if protocol := matchers.TakeALPN(&c.Client); protocol != "" {
		ctx = context.WithValue(ctx, routeProtocolKey{}, protocol)
	}
	if c.Forwarded() {
		ctx = context.WithValue(ctx, forwardedKey{}, forwardedConn{remote: c.RemoteAddr(), local: c.LocalAddr()})
	}
	c.AcceptTLS(ctx, h.config, time.Duration(h.HandshakeTimeout)).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err != nil {
			reportFailure(c, err)
			return
		}
		c.SetServerName("") // the stream knows it now
		switch state := c.TLS(); {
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
	missing, isMissing := errors.AsType[*missingCertificateError](err)
	switch {
	case isMissing:
		noCertificate.Inc()
		layer4.Log().Warn("no certificate for a TLS client; give its name to automate or to a site, or set default_sni if it sent none",
			c.LogField(), zap.String("server_name", layer4.Printable(missing.serverName)), zap.String("error", layer4.Printable(err.Error())))
	case errors.Is(err, errRefused):
		refused.Inc()
	case errors.Is(err, os.ErrDeadlineExceeded):
		timedOut.Inc()
	default:
		failed.Inc()
	}
}
