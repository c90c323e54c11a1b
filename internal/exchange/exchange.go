// Package exchange follows a client's side of a series of requests and replies. It does no I/O.
package exchange

import (
	"errors"
	"fmt"
)

// MaxReply is the size of the longest reply.
const MaxReply = 16 << 10

// A Step is a request and its reply.
type Step struct {
	// Awaits names the reply in errors: "the greeting".
	Awaits string

	// Send is the request. It is empty where the server speaks first.
	Send string

	// Reply is given the input so far. It returns the reply's size, or 0 while that is not whole.
	// An error says that the reply refuses, or is not one.
	Reply func(in []byte) (size int, err error)

	// Skip, if set, is asked when the step's turn has come.
	Skip func() bool

	// BeforeTLS forbids bytes behind the reply. They are not encrypted, so anyone on the path may have sent them.
	BeforeTLS bool
}

// An Exchange is the steps that are left, of which the first is under way. It does not change their array.
type Exchange []Step

// Done reports whether every reply has come.
func (e Exchange) Done() bool { return len(e) == 0 }

// Begin returns the first request.
func (e Exchange) Begin() string {
	if e.Done() {
		return ""
	}
	return e[0].Send
}

// Receive takes the replies that are whole, and returns their size and what to send next.
// Give it the rest again when more has come.
func (e *Exchange) Receive(in []byte) (consumed int, send string, err error) {
	for !e.Done() && consumed < len(in) {
		step := (*e)[0]
		size, err := step.read(in[consumed:])
		if err != nil {
			return consumed, send, fmt.Errorf("%s %w", step.Awaits, err)
		}
		if size == 0 {
			break
		}
		consumed += size
		e.advance()
		send += e.Begin()
	}
	return consumed, send, nil
}

func (e *Exchange) advance() {
	*e = (*e)[1:]
	for !e.Done() && (*e)[0].Skip != nil && (*e)[0].Skip() {
		*e = (*e)[1:]
	}
}

func (s Step) read(in []byte) (int, error) {
	size, err := s.Reply(in[:min(len(in), MaxReply)])
	switch {
	case err != nil:
		return 0, err
	case size == 0 && len(in) >= MaxReply:
		return 0, fmt.Errorf("is over %d bytes long", MaxReply)
	case size > 0 && size < len(in) && s.BeforeTLS:
		return 0, errors.New("is followed by bytes in the clear")
	}
	return size, nil
}

// Unexpected is a Reply's error for a reply that refuses, or is not one.
func Unexpected(reply []byte) error { return fmt.Errorf("is %.200q", reply) }
