package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Dialer connects to a server, sends a PROXY header, and shakes hands. Loops may share one.
type Dialer struct {
	// Dialer connects. Its Permit judges each address that a name resolves to. Leave its TLS nil.
	eventloop.Dialer

	// Header, if set, returns what to send before anything else.
	Header func(*eventloop.Stream) []byte

	// TLS, if set, is used for a handshake after the header. It needs a ServerName.
	TLS *tls.Config

	// TLSTimeout bounds the handshake, which starts once connected. Default: Timeout.
	TLSTimeout time.Duration
}

// Dial returns a stream that is ready for the application's bytes, and belongs to owner.
func (d Dialer) Dial(owner eventloop.Owner, network, address string) *eventloop.Future[*eventloop.Stream] {
	connected := d.Dialer.Dial(owner, network, address)
	if d.Header == nil && d.TLS == nil {
		return connected
	}
	p := &preparation{Future: eventloop.NewFuture[*eventloop.Stream](owner), dialer: d, address: address}
	connected.AddDoneCallback(p.connected)
	return p.Future
}

// A preparation is what follows connecting.
type preparation struct {
	*eventloop.Future[*eventloop.Stream]
	dialer  Dialer
	address string
}

func (p *preparation) connected(s *eventloop.Stream, err error) {
	d := &p.dialer
	if err != nil {
		p.SetError(err)
		return
	}
	if d.Header != nil && !p.Done() {
		s.Write(d.Header(s))
	}
	if d.TLS == nil {
		p.SetResult(s)
		return
	}
	s.ConnectTLS(context.Background(), d.TLS, cmp.Or(d.TLSTimeout, d.Timeout)).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err != nil {
			p.SetError(fmt.Errorf("TLS with %s: %w", p.address, err))
		}
		p.SetResult(s)
	})
}
