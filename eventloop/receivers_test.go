//go:build linux

package eventloop_test

import "github.com/caddy-ioloop/ioloop/eventloop"

// onData is a Receiver that closes its stream at the end of input.
type onData func(s *eventloop.Stream, in []byte) int

func (f onData) OnData(s *eventloop.Stream, in []byte) int { return f(s, in) }
func (onData) OnEOF(s *eventloop.Stream, _ []byte)         { s.Close() }

var echoing onData = func(s *eventloop.Stream, in []byte) int {
	s.Write(in)
	return len(in)
}

// A collector keeps its input, and leaves the stream open.
type collector struct {
	data  []byte
	ended chan struct{}
}

func (c *collector) OnData(_ *eventloop.Stream, in []byte) int {
	c.data = append(c.data, in...)
	return len(in)
}

func (c *collector) OnEOF(*eventloop.Stream, []byte) { close(c.ended) }

func (c *collector) sawEOF() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}
