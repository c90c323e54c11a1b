// Package resp reads commands and writes replies in RESP2, the protocol of Redis.
package resp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
)

const (
	maxWords   = 1024
	maxCommand = 1 << 20
)

// ErrProtocol is the error for input that is not a command, or is too large.
var ErrProtocol = errors.New("protocol error")

// A Reader reads commands.
type Reader struct {
	in    *bufio.Reader
	text  []byte
	words [][]byte
}

// NewReader returns a Reader that calls r only when it has no whole command left.
func NewReader(r io.Reader) *Reader { return &Reader{in: bufio.NewReader(r)} }

// Next returns the words of the next command, which are valid until it is called again.
func (r *Reader) Next() ([][]byte, error) {
	r.text, r.words = r.text[:0], r.words[:0]
	for len(r.words) == 0 {
		line, err := r.line()
		if err != nil {
			return nil, err
		}
		if line[0] != '*' { // as typed by hand
			r.words = slices.AppendSeq(r.words, bytes.FieldsSeq(line))
			continue
		}
		count, err := number(line, '*', maxWords)
		for ; err == nil && count > 0; count-- {
			err = r.readWord()
		}
		if err != nil {
			return nil, err
		}
	}
	return r.words, nil
}

func (r *Reader) readWord() error {
	line, err := r.line()
	if err != nil {
		return err
	}
	start := len(r.text)
	size, err := number(line, '$', maxCommand-start)
	if err != nil {
		return err
	}
	r.text = slices.Grow(r.text, size+2)[:start+size+2]
	if _, err := io.ReadFull(r.in, r.text[start:]); err != nil {
		return err
	}
	word, ended := bytes.CutSuffix(r.text[start:], []byte("\r\n"))
	r.words = append(r.words, word)
	if !ended {
		return ErrProtocol
	}
	return nil
}

func (r *Reader) line() ([]byte, error) {
	line, err := r.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		err = ErrProtocol
	}
	return line, err
}

func number(line []byte, kind byte, limit int) (int, error) {
	n, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
	if line[0] != kind || err != nil || n < 0 || n > limit {
		return 0, ErrProtocol
	}
	return n, nil
}

// AppendInteger appends an integer reply.
func AppendInteger(out []byte, n int) []byte { return appendNumber(out, ':', n) }

// AppendString appends a bulk string.
func AppendString[T string | []byte](out []byte, text T) []byte {
	return append(append(appendNumber(out, '$', len(text)), text...), "\r\n"...)
}

// AppendEvent appends the first two of the three parts of what a subscriber is sent.
func AppendEvent(out []byte, kind, channel string) []byte {
	return AppendString(AppendString(appendNumber(out, '*', 3), kind), channel)
}

func appendNumber(out []byte, kind byte, n int) []byte {
	return append(strconv.AppendInt(append(out, kind), int64(n), 10), "\r\n"...)
}
