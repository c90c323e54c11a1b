package httpclient

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxHead bounds a response's head together with the interim ones before it, and also its trailers.
const maxHead = 64 << 10

const versionPrefix = "HTTP/1."

// A headScanner finds the end of a head, looking at each byte once however it arrives.
type headScanner struct {
	scanned int // of this head
	earlier int // the size of the interim heads before it
}

// scan returns the size of the head that in starts with, or 0 if more is needed.
func (s *headScanner) scan(in []byte) (int, error) {
	if n := min(len(in), len(versionPrefix)); string(in[:n]) != versionPrefix[:n] {
		return 0, badResponse("it does not start with %sx; check the scheme and the port", versionPrefix)
	}
	room := maxHead - s.earlier
	in = in[:min(len(in), room)]
	for {
		i := bytes.IndexByte(in[s.scanned:], '\n')
		if i < 0 {
			break
		}
		s.scanned += i + 1
		if end := s.scanned; in[end-2] == '\n' || in[end-2] == '\r' && in[end-3] == '\n' {
			s.scanned, s.earlier = 0, s.earlier+end
			return end, nil
		}
	}
	s.scanned = len(in)
	if len(in) == room {
		return 0, badResponse("its head is over %d bytes", maxHead)
	}
	return 0, nil
}

// A head is what a response says before its body.
type head struct {
	status    int
	header    Header
	length    int64 // -1 if it is not given
	chunked   bool
	keepAlive bool
}

// parseHead parses what a headScanner found, which it may overwrite. Its one allocation is the header's text.
func parseHead(raw []byte, method string) (head, error) {
	lineEnd := bytes.IndexByte(raw, '\n')
	status, ok := parseStatus(raw[len(versionPrefix) : lineEnd+1])
	if !ok {
		return head{}, badResponse("its status line is %.60q", raw[:lineEnd])
	}
	legacy := raw[len(versionPrefix)] == '0'
	fields := raw[lineEnd+1:]
	unfold(fields)

	h := head{status: status, header: Header(fields), length: -1}
	bodiless := endsWithHead(method, status)
	if bodiless {
		h.length = 0
	}
	var closes, persists bool
	for line := range strings.Lines(string(h.header)) {
		line = strings.TrimSuffix(line[:len(line)-1], "\r")
		if line == "" {
			break
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || strings.IndexByte(value, '\r') >= 0 || strings.IndexByte(value, 0) >= 0 {
			return head{}, badResponse("it has the header line %.60q", line)
		}
		switch {
		case sameName(name, "Connection"):
			closes = closes || hasToken(value, "close")
			persists = persists || hasToken(value, "keep-alive")
		case bodiless:
		case sameName(name, "Content-Length"):
			if !h.setLength(value) {
				return head{}, badResponse("its Content-Length, %.40q, is not one number", trimSpace(value))
			}
		case sameName(name, "Transfer-Encoding"):
			if h.chunked || legacy || !sameName(trimSpace(value), "chunked") {
				return head{}, badResponse("its Transfer-Encoding is not just HTTP/1.1's chunked")
			}
			h.chunked = true
		}
	}
	if h.chunked && h.length >= 0 {
		return head{}, badResponse("it has both Transfer-Encoding and Content-Length")
	}
	h.keepAlive = !closes && (persists || !legacy)
	return h, nil
}

// endsWithHead reports whether a response has no body, whatever its fields say (RFC 9112, 6.3).
func endsWithHead(method string, status int) bool {
	return method == "HEAD" || status < http.StatusOK || status == http.StatusNoContent || status == http.StatusNotModified
}

// parseStatus parses the end of a status line, such as "1 200 OK\r\n".
func parseStatus(line []byte) (status int, ok bool) {
	if len(line) < len("1 200\n") || !isDigit(line[0]) || line[1] != ' ' || !isSpace(line[5]) {
		return 0, false
	}
	for _, b := range line[2:5] {
		if !isDigit(b) {
			return 0, false
		}
		status = 10*status + int(b-'0')
	}
	return status, status >= 100
}

// unfold joins each continuation line to the field before it (RFC 9112, 5.2).
func unfold(fields []byte) {
	for end := bytes.IndexByte(fields, '\n'); end+1 < len(fields); end += 1 + bytes.IndexByte(fields[end+1:], '\n') {
		if next := fields[end+1]; next == ' ' || next == '\t' {
			fields[end] = ' '
			if fields[end-1] == '\r' {
				fields[end-1] = ' '
			}
		}
	}
}

// setLength takes a number, or several that agree (RFC 9112, 6.3).
func (h *head) setLength(list string) bool {
	for text := range strings.SplitSeq(list, ",") {
		length, err := strconv.ParseUint(trimSpace(text), 10, 63)
		if err != nil || h.length >= 0 && h.length != int64(length) {
			return false
		}
		h.length = int64(length)
	}
	return true
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func badResponse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadResponse, fmt.Sprintf(format, args...))
}
