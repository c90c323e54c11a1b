package fetch

import (
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	s := h.newSession(c)
	if h.service.UsesLine() {
		c.SetInputLimit(h.MaxLine + len("\r"))
		c.SetReceiver(s)
		return
	}
	c.Pause()
	s.input = ended
	s.ask(layer4.Line{})
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return true }

// A session turns one client's lines into requests, and writes their replies in order.
type session struct {
	handler *Handler
	conn    *layer4.Conn
	caller  *httpservice.Caller
	lines   layer4.Lines
	input   inputState

	oldest, newest *reply // those not yet written in full
	pending        int
	window         int // how many may be pending now, up to the handler's Pipeline
	inFlight       int
	lastStarted    *reply

	lastFinished time.Time // when a request last ended
	lastAnswered time.Time // when one last ended with a response
	serialUntil  time.Time // the window stays at 1 until then

	draining      bool // advance will run when the client has caught up
	watchingClose bool
}

func (h *Handler) newSession(c *layer4.Conn) *session {
	return &session{handler: h, conn: c, caller: h.service.On(c.Loop()), lines: layer4.Lines{Max: h.MaxLine}, window: h.Pipeline}
}

type inputState uint8

const (
	reading inputState = iota
	paused
	ended
)

// OnData takes lines for as long as the pipeline has room and the client keeps up.
func (s *session) OnData(_ *eventloop.Stream, in []byte) (consumed int) {
	for s.hasRoom() {
		line, n, ok := s.lines.Cut(in[consumed:], false)
		consumed += n
		if !ok {
			return consumed
		}
		s.take(line)
	}
	s.input = paused
	s.conn.Pause()
	s.advance()
	return consumed
}

func (s *session) OnEOF(_ *eventloop.Stream, rest []byte) {
	if line, _, ok := s.lines.Cut(rest, true); ok {
		s.take(line)
	}
	s.input = ended
	s.advance()
}

func (s *session) hasRoom() bool { return s.pending < s.window && !s.conn.Congested() }

func (s *session) take(line layer4.Line) {
	if len(line.Text) > 0 || line.TooLong {
		s.ask(line)
	}
}

func (s *session) ask(line layer4.Line) {
	r := newReply(s, line.Text)
	s.pending++
	if s.oldest == nil {
		s.oldest = r
	} else {
		s.newest.next = r
	}
	s.newest = r
	s.start(r, line)
}

func (s *session) start(r *reply, line layer4.Line) {
	r.state = gathering
	if err := r.start(line); err != nil {
		// Until the next turn it fills a place in the pipeline, so that a flood of such lines cannot hold the loop.
		eventloop.CallSoon(s.conn, func() {
			r.fail(err)
			s.advance()
		})
	}
}

// advance writes what is ready, as fast as the client takes it, and then reads on or closes.
func (s *session) advance() {
	for s.oldest != nil && !s.conn.Congested() && s.oldest.write() {
		written := s.oldest
		s.oldest = written.next
		if s.oldest == nil {
			s.newest = nil
		}
		s.pending--
		s.resizeWindow(written)
		written.recycle()
	}

	switch {
	case s.input == ended && s.oldest == nil:
		s.conn.Close()
	case s.conn.Congested():
		s.advanceWhenDrained()
	case s.input == paused && s.hasRoom():
		s.input = reading
		s.conn.Resume()
	}
}

func (s *session) advanceWhenDrained() {
	if s.draining || s.conn.Closed() {
		return
	}
	s.draining = true
	s.conn.Drain().AddDoneCallback(func(struct{}, error) {
		s.draining = false
		s.advance()
	})
}

// releaseOnClose frees the memory and files of replies that the client never gets.
func (s *session) releaseOnClose() {
	if s.watchingClose {
		return
	}
	s.watchingClose = true
	s.conn.OnClose(func(eventloop.Cause, error) {
		for r := s.oldest; r != nil; r = r.next {
			r.release()
		}
	})
}
