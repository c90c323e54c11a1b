package checks

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(TLS{}) }

// TLS passes a server that answers a ClientHello, even with an alert: it may want a name or a certificate that only clients have.
type TLS struct{ Encryption }

// CaddyModule implements caddy.Module.
func (TLS) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.tls", New: func() caddy.Module { return new(TLS) }}
}

// UnmarshalCaddyfile reads:
//
//	health_protocol tls {
//		tls_...
//	}
func (c *TLS) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(dial.TLSOptions(&c.TLS, nil))
}

// Provision implements caddy.Provisioner.
func (c *TLS) Provision(ctx caddy.Context) error {
	c.TLS = cmp.Or(c.TLS, new(dial.TLS))
	if c.TLS.CARaw != nil {
		return errors.New("this check verifies nothing; remove tls_trust_pool")
	}
	c.TLS.InsecureSkipVerify = true
	return c.Encryption.Provision(ctx)
}

// ValidateTarget implements upstream.TargetValidator.
func (c *TLS) ValidateTarget(t *upstream.Target) error {
	if t.Dialer.TLS != nil {
		return errors.New("health_protocol tls is for TLS that passes through, and any check makes this upstream's handshake; write health_protocol tcp")
	}
	return c.Encryption.ValidateTarget(t)
}

// Start implements upstream.HealthCheck.
func (c *TLS) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	c.encrypt(t)
	t.Dialer.TLS.MinVersion = tls.VersionTLS10
	result := eventloop.NewFuture[struct{}](owner)
	t.Dial().AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err != nil && !isAlert(err) {
			result.SetError(err)
			return
		}
		result.SetResult(struct{}{})
	})
	return result
}

func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "remote error" || isAlert(op.Err))
}
