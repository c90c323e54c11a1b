package starttls

import (
	"errors"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

var errClosedEarly = errors.New("the client closed before it began TLS")

// A negotiation is the stream's Receiver until the first byte of the client's handshake.
type negotiation struct {
	conn    *layer4.Conn
	server  starttls.Server
	timeout *eventloop.Timer
}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	n, timeout := &negotiation{conn: c, server: h.server}, time.Duration(h.Timeout)
	n.timeout = eventloop.CallLater(c, timeout, func() {
		err := fmt.Errorf("TLS did not begin within %v", timeout)
		c.WriteString(n.server.Abort(err.Error()))
		c.CloseWith(eventloop.CauseHandshakeTimeout, err)
	})
	c.WriteString(n.server.Greeting())
	c.SetReceiver(n)
}

// OnData implements eventloop.Receiver.
func (n *negotiation) OnData(s *eventloop.Stream, in []byte) int {
	consumed, reply, err := n.server.Receive(in)
	s.WriteString(reply)
	switch {
	case errors.Is(err, starttls.ErrTooLong):
		s.CloseWith(eventloop.CauseTooLarge, err)
	case err != nil:
		s.CloseWith(layer4.CauseBadInput, err)
	case n.server.State() == starttls.Ended:
		s.Close()
	case n.server.State() == starttls.Secure:
		n.timeout.Cancel()
		dial.NoteTLSRequest(&n.conn.Client, n.server.Protocol.Name)
		n.conn.Next()
	}
	return consumed
}

// OnEOF implements eventloop.Receiver.
func (*negotiation) OnEOF(s *eventloop.Stream, _ []byte) {
	s.CloseWith(layer4.CauseBadInput, errClosedEarly)
}
