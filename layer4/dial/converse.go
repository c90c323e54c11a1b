package dial

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

// A conversation is the stream's Receiver during an exchange. The stream owns it, so a cut ends it too.
type conversation struct {
	*eventloop.Future[struct{}]
	left exchange.Exchange
}

// converse makes an exchange the current step, unless it is empty.
func (p *preparation) converse(steps exchange.Exchange, timeout time.Duration) (begun bool) {
	if steps.Done() {
		return false
	}
	s := p.stream
	c := &conversation{eventloop.NewFuture[struct{}](s), steps}
	eventloop.CallLater(c, timeout, func() {
		c.SetError(fmt.Errorf("%s did not come within %v: %w", c.left[0].Awaits, timeout, os.ErrDeadlineExceeded))
	})
	c.AddDoneCallback(func(_ struct{}, err error) {
		if _, cut := s.Cause(); cut != nil && errors.Is(err, eventloop.ErrCanceled) {
			err = fmt.Errorf("%s did not come: %w", c.left[0].Awaits, cut)
		}
		p.stepEnded(s, err)
	})
	s.WriteString(steps.Begin())
	s.SetReceiver(c)
	return true
}

// OnData implements eventloop.Receiver.
func (c *conversation) OnData(s *eventloop.Stream, in []byte) int {
	consumed, send, err := c.left.Receive(in)
	s.WriteString(send)
	switch {
	case err != nil:
		c.SetError(err)
	case c.left.Done():
		c.SetResult(struct{}{})
	}
	if c.Done() {
		s.SetReceiver(nil)
	}
	return consumed
}

// OnEOF implements eventloop.Receiver.
func (c *conversation) OnEOF(*eventloop.Stream, []byte) {
	c.SetError(fmt.Errorf("the server closed before %s", c.left[0].Awaits))
}
