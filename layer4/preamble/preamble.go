// Package preamble reads what a client sends before its protocol proper.
package preamble

import (
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// DefaultTimeout is how long a client has for a preamble.
const DefaultTimeout = 5 * time.Second

// A Scanner is given all the input so far, until it says that the preamble is
// whole, and how long it is, or gives an error.
type Scanner func(in []byte) (size int, whole bool, err error)

// Read consumes a preamble and passes the connection on. A client whose preamble
// is wrong, cut short or late is closed. What names the preamble in those errors.
func Read(c *layer4.Conn, what string, timeout time.Duration, scan Scanner) {
	c.SetReceiver(&reader{conn: c, what: what, scan: scan, timeout: eventloop.CallLater(c, timeout, func() {
		c.CloseWith(eventloop.CauseHandshakeTimeout, fmt.Errorf("no whole %s came in %v", what, timeout))
	})})
}

type reader struct {
	conn    *layer4.Conn
	what    string
	scan    Scanner
	timeout *eventloop.Timer
}

func (r *reader) OnData(s *eventloop.Stream, in []byte) int {
	size, whole, err := r.scan(in)
	switch {
	case err != nil:
		s.CloseWith(layer4.CauseBadInput, fmt.Errorf("bad %s: %w", r.what, err))
	case whole:
		r.timeout.Cancel()
		r.conn.Next()
		return size
	}
	return 0
}

func (r *reader) OnEOF(s *eventloop.Stream, _ []byte) {
	s.CloseWith(layer4.CauseBadInput, fmt.Errorf("the client closed before a whole %s", r.what))
}
