package eventloop

import (
	"io"
	"syscall"
)

// ReadWriter returns the stream as an [io.Reader] and [io.Writer] that only co may
// use, for bufio, encoding/json and the like. A call that would block suspends co.
//
// Read has the errors of [Stream.ReadBytes]. Write waits while the stream is [Stream.Congested], and
// when co has had its share of the turn. What is written in one turn is sent together, so it needs no [bufio.Writer].
func (s *Stream) ReadWriter(co *Coroutine) io.ReadWriter { return &coroutineIO{s, co} }

type coroutineIO struct {
	stream *Stream
	co     *Coroutine
}

func (c *coroutineIO) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	got, err := c.stream.startRead(c.co, &wanted{kind: readSome, limit: len(p), into: p}).Await(c.co)
	return len(got), err
}

func (c *coroutineIO) Write(p []byte) (n int, err error) {
	s := c.stream
	c.co.checkRunning(s.loop)
	for n < len(p) {
		if s.backedUp() {
			_, _ = s.Drain().Await(c.co) // it fails only if the stream has closed
		}
		if !s.takesOutput() {
			return n, s.writeError()
		}
		piece := p[n:min(len(p), n+highWater)]
		s.Write(piece)
		n += len(piece)
		if !c.co.hasShareLeft() { // a peer that keeps up would never make it wait
			_, _ = Sleep(c.co, 0).Await(c.co) // it has no error to give
		}
	}
	return n, nil
}

// writeError says why the stream takes no output.
func (s *Stream) writeError() error {
	switch {
	case s.Closed():
		return s.closedError()
	case s.broken():
		return s.rare.brokenBy
	}
	return syscall.EPIPE
}
