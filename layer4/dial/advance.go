package dial

import (
	"errors"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// SuitsAdvance returns an error if no connection can be made before its client is known.
func (p Plan) SuitsAdvance() error {
	switch {
	case p.common.Transparent:
		return errors.New("transparent connects from the client's address")
	case !p.HasFixedName():
		return errors.New("tls_server_name has a placeholder")
	case p.common.header.version != 0 && p.options.TLS != nil:
		return errors.New("proxy_protocol sends the client's address before the TLS handshake")
	}
	return nil
}

// InAdvance returns the dialer for a connection whose client is yet to come. It takes only a spare descriptor,
// and leaves the PROXY header to [Dialer.Complete].
func (p Plan) InAdvance() Dialer {
	d := p.dialer()
	d.Optional, d.opening = true, p.ownOpening()
	return d
}

// IsSameFor reports whether a connection from InAdvance, once completed, is what For would give the client.
func (p Plan) IsSameFor(c *layer4.Client) bool {
	o, err := p.openingFor(c)
	dropsGreeting := o.clientGreeted && !o.protocol.Greeting.Done()
	return err == nil && o.request != forClient && !dropsGreeting && !p.ShapedBy(c)
}

// Complete takes the step that a connection made in advance has left for its client's dialer.
func (d Dialer) Complete(s *eventloop.Stream) {
	if d.Header != nil {
		s.Loop().Host().Announce(s, d.Header(s))
	}
}
