package reverseecho

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	if h.Mode != modeLines {
		c.SetReceiver(pieceEcho{h})
		return
	}
	c.SetInputLimit(h.MaxBytes + len("\r"))
	c.SetReceiver(&lineEcho{Handler: h, lines: layer4.Lines{Max: h.MaxBytes}})
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return true }

// isExit reports whether text is the exit word, with or without a line ending.
func (h *Handler) isExit(text []byte) bool {
	if len(text) > len(h.Exit)+len("\r\n") || h.Exit == noExit {
		return false
	}
	ending, found := bytes.CutPrefix(text, []byte(h.Exit))
	return found && (len(ending) == 0 || string(ending) == "\n" || string(ending) == "\r\n")
}

// pieceEcho has no state of its own, so an idle connection costs only its stream.
type pieceEcho struct{ *Handler }

// scratch keeps tornado mode from allocating for each message.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (e pieceEcho) OnData(s *eventloop.Stream, in []byte) int {
	in, exit := e.throughExit(in)
	if e.Mode == modeTornado {
		e.answerWithReprs(s, in)
	} else {
		reversePieces(in, e.MaxBytes)
		s.Write(in)
	}
	if exit {
		s.Close()
	}
	return len(in)
}

// throughExit cuts in off after the first piece that is the exit word.
func (e pieceEcho) throughExit(in []byte) (_ []byte, found bool) {
	start := 0
	if e.MaxBytes > len(e.Exit)+len("\r\n") {
		start = len(in) - len(in)%e.MaxBytes // a full piece is too long to be it
	}
	for ; start < len(in); start += e.MaxBytes {
		if end := min(start+e.MaxBytes, len(in)); e.isExit(in[start:end]) {
			return in[:end], true
		}
	}
	return in, false
}

func (e pieceEcho) answerWithReprs(s *eventloop.Stream, in []byte) {
	spare := scratch.Get().(*[]byte)
	answer := (*spare)[:0]
	for piece := range slices.Chunk(in, e.MaxBytes) {
		answer = appendWithRepr(answer, piece)
	}
	s.Write(answer)
	*spare = answer
	scratch.Put(spare)
}

func (pieceEcho) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

type lineEcho struct {
	*Handler
	lines layer4.Lines
}

func (e *lineEcho) OnData(s *eventloop.Stream, in []byte) int { return e.answer(s, in, false) }

func (e *lineEcho) OnEOF(s *eventloop.Stream, rest []byte) {
	e.answer(s, slices.Clone(rest), true)
	s.Close()
}

// answer reverses each whole line in place, and writes them together.
func (e *lineEcho) answer(s *eventloop.Stream, in []byte, atEOF bool) (consumed int) {
	for {
		line, n, ok := e.lines.Cut(in[consumed:], atEOF)
		if !ok || line.TooLong {
			s.Write(in[:consumed])
			if line.TooLong {
				s.CloseWith(eventloop.CauseTooLarge, fmt.Errorf("a line is over max_bytes, which is %d", e.MaxBytes))
			}
			return consumed
		}
		consumed += n
		exit := e.isExit(line.Text)
		reverseText(line.Text)
		if exit {
			s.Write(in[:consumed])
			s.Close()
			return consumed
		}
	}
}
