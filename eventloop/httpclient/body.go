package httpclient

import (
	"bytes"
	"strconv"
)

// maxChunkLine bounds a chunk's size line, with its extensions.
const maxChunkLine = 4 << 10

// A bodyScanner picks a body out of its framing (RFC 9112, sections 6 and 7).
type bodyScanner struct {
	state    bodyState
	left     int64 // of the body, the chunk, or the room for trailers
	searched int   // how much of an unfinished line is known to have no end
}

type bodyState uint8

const (
	bodyDone bodyState = iota
	inSizedBody
	untilEOF
	atChunkSize
	inChunk
	atChunkEnd
	inTrailers
)

func newBodyScanner(h *head) bodyScanner {
	switch {
	case h.chunked:
		return bodyScanner{state: atChunkSize}
	case h.length < 0:
		return bodyScanner{state: untilEOF}
	case h.length > 0:
		return bodyScanner{state: inSizedBody, left: h.length}
	}
	return bodyScanner{state: bodyDone}
}

// scan takes one step: some of the body, or a line of framing. It uses nothing if it needs more.
func (s *bodyScanner) scan(in []byte) (piece []byte, used int, err error) {
	switch s.state {
	case untilEOF:
		return in, len(in), nil
	case inSizedBody:
		return s.take(in, bodyDone)
	case inChunk:
		return s.take(in, atChunkEnd)
	default:
		used, err = s.scanLine(in)
		return nil, used, err
	}
}

func (s *bodyScanner) take(in []byte, next bodyState) ([]byte, int, error) {
	n := int(min(int64(len(in)), s.left))
	s.left -= int64(n)
	if s.left == 0 {
		s.state = next
	}
	return in[:n], n, nil
}

func (s *bodyScanner) scanLine(in []byte) (used int, err error) {
	room, tooLong := maxChunkLine, "a chunk's size line is too long"
	switch s.state {
	case atChunkEnd:
		room, tooLong = len("\r\n"), "a chunk is longer than its size"
	case inTrailers:
		room, tooLong = int(s.left), "its trailers are too long"
	}
	in = in[:min(len(in), room)]
	i := bytes.IndexByte(in[s.searched:], '\n')
	if i < 0 {
		s.searched = len(in)
		if len(in) == room {
			return 0, badResponse("%s", tooLong)
		}
		return 0, nil
	}
	used, s.searched = s.searched+i+1, 0

	switch line := bytes.TrimSuffix(in[:used-1], []byte("\r")); {
	case s.state == atChunkSize:
		err = s.beginChunk(line)
	case s.state == atChunkEnd && len(line) > 0:
		err = badResponse("%s", tooLong)
	case s.state == atChunkEnd:
		s.state = atChunkSize
	case len(line) > 0:
		s.left -= int64(used)
	default:
		s.state = bodyDone
	}
	return used, err
}

func (s *bodyScanner) beginChunk(line []byte) error {
	digits, _, _ := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 63)
	switch {
	case err != nil:
		return badResponse("a chunk's size is %.40q", digits)
	case size == 0:
		s.state, s.left = inTrailers, maxHead
	default:
		s.state, s.left = inChunk, int64(size)
	}
	return nil
}
