// Package checks has the modules of health_protocol, a file for each.
package checks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// maxAnswer is how much of an answer is kept, for an expression to match.
const maxAnswer = 16 << 10

// A dialogue is our side of one check's connection. It does no I/O.
type dialogue interface {
	// next is given the input that it has not consumed, which at first is none.
	next(in []byte) (consumed int, send string, passed bool, err error)

	// lacks says why that input is not enough.
	lacks(in []byte) error
}

// A conversation runs a dialogue on a stream.
type conversation struct {
	*eventloop.Future[struct{}]
	target   *upstream.Target
	dialogue dialogue
}

func converse(owner eventloop.Owner, t *upstream.Target, d dialogue) *eventloop.Future[struct{}] {
	c := &conversation{eventloop.NewFuture[struct{}](owner), t, d}
	t.Dial().AddDoneCallback(c.connected)
	return c.Future
}

func (c *conversation) connected(s *eventloop.Stream, err error) {
	if err != nil || c.Done() {
		c.SetError(err)
		return
	}
	s.OnClose(func(cause eventloop.Cause, err error) {
		c.SetError(cmp.Or(err, fmt.Errorf("the connection ended: %v", cause)))
	})
	c.OnData(s, nil)
	s.SetReceiver(c)
}

// OnData implements eventloop.Receiver.
func (c *conversation) OnData(s *eventloop.Stream, in []byte) int {
	if c.Done() {
		return len(in)
	}
	consumed, send, passed, err := c.dialogue.next(in)
	s.WriteString(send)
	switch {
	case err != nil:
		c.SetError(err)
	case passed:
		c.SetResult(struct{}{})
	case consumed < len(in):
		c.target.Lacks(c.dialogue.lacks(in[consumed:]))
	default:
		c.target.Lacks(nil)
	}
	return consumed
}

// OnEOF implements eventloop.Receiver.
func (c *conversation) OnEOF(s *eventloop.Stream, rest []byte) {
	if !c.Done() {
		c.SetError(fmt.Errorf("the server closed the connection, and %w", c.dialogue.lacks(rest)))
	}
	s.Close()
}

// An exchangeDialogue passes when every reply has come, and then says goodbye.
type exchangeDialogue struct {
	steps   exchange.Exchange
	goodbye string
	begun   bool
}

func (d *exchangeDialogue) next(in []byte) (consumed int, send string, passed bool, err error) {
	if !d.begun {
		d.begun = true
		return 0, d.steps.Begin(), false, nil
	}
	consumed, send, err = d.steps.Receive(in)
	if d.steps.Done() {
		send += d.goodbye
	}
	return consumed, send, d.steps.Done(), err
}

func (d *exchangeDialogue) lacks(in []byte) error {
	if len(in) == 0 {
		return errors.New(d.steps[0].Awaits + " has not come")
	}
	return fmt.Errorf("%s is only %.100q", d.steps[0].Awaits, in)
}

// A datagramCheck sends one datagram, and waits for one that passes.
type datagramCheck struct {
	*eventloop.Future[struct{}]
	target *upstream.Target
	judge  datagramJudge
}

// A datagramJudge says whether a datagram decides the check, and what is wrong with it.
type datagramJudge func(datagram []byte) (decides bool, err error)

func askByDatagram(owner eventloop.Owner, t *upstream.Target, request string, judge datagramJudge) *eventloop.Future[struct{}] {
	c := &datagramCheck{eventloop.NewFuture[struct{}](owner), t, judge}
	flow, header, err := t.DialFlow()
	if err != nil {
		c.SetError(err)
		return c.Future
	}
	flow.SetReceiver(c)
	flow.Send(append(slices.Clip(header), request...))
	return c.Future
}

// OnDatagram implements eventloop.DatagramReceiver.
func (c *datagramCheck) OnDatagram(_ *eventloop.Flow, datagram []byte) {
	switch decides, err := c.judge(datagram); {
	case !decides:
		c.target.Lacks(err)
	case err != nil:
		c.SetError(err)
	default:
		c.SetResult(struct{}{})
	}
}

// OnUnreachable implements eventloop.UnreachableReceiver.
func (c *datagramCheck) OnUnreachable(_ *eventloop.Flow, err error) { c.SetError(err) }
