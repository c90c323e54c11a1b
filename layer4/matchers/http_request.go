package matchers

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/caddy-ioloop/ioloop/layer4"
)

const (
	maxMethodLength = 32
	frameHeaderSize = 9
	// These two are what an HTTP/2 client may assume before it has heard from the server.
	maxFrameSize    = 16384
	headerTableSize = 4096
	// maxHeaderList is what HTTP/2 headers may unpack to.
	maxHeaderList = 1 << 20
)

type requestMemo struct {
	scanner  headScanner
	decided  bool
	request  *http.Request // nil if the input is not one
	prepared bool          // for Caddy's matchers
}

// peekRequest reads a connection's first request once, however many matchers ask.
func peekRequest(c *layer4.Client, peeked []byte) (*requestMemo, layer4.Verdict) {
	if len(peeked) == 0 {
		return nil, layer4.NeedMore
	}
	memo := layer4.Memo[requestMemo](c)
	if !memo.decided {
		verdict := memo.scanner.scan(peeked)
		if verdict == layer4.NeedMore {
			return nil, verdict
		}
		memo.decided = true
		if verdict == layer4.Yes {
			memo.request = memo.scanner.read(peeked)
		}
		if memo.request != nil {
			c.SetValue(hostKey{}, strings.Clone(strings.ToLower(memo.request.Host)))
		}
	}
	return memo, verdictOf(memo.request != nil)
}

type headPart uint8

const (
	inMethod headPart = iota
	inTarget
	inVersion
	inHeaders
	inFrames
)

// A headScanner finds the end of a request's head, since the parsers cannot wait for more. It passes each byte once.
type headScanner struct {
	part    headPart
	start   int // of the part, or in the headers of the line
	scanned int
}

func (s *headScanner) begin(part headPart, at int) { s.part, s.start, s.scanned = part, at, at }

// scan is given all the input so far, each time there is more.
func (s *headScanner) scan(in []byte) layer4.Verdict {
	if s.part == inMethod {
		switch startsWith(in, http2.ClientPreface) {
		case layer4.NeedMore:
			return layer4.NeedMore
		case layer4.Yes:
			s.begin(inFrames, len(http2.ClientPreface))
		case layer4.No:
		}
	}
	if s.part == inFrames {
		return s.scanFrames(in)
	}
	if verdict := s.scanRequestLine(in); verdict != layer4.Yes {
		return verdict
	}
	for {
		newline := bytes.IndexByte(in[s.scanned:], '\n')
		if newline < 0 {
			s.scanned = len(in)
			return layer4.NeedMore
		}
		line := in[s.start : s.scanned+newline]
		s.begin(inHeaders, s.scanned+newline+1)
		if len(line) == 0 || string(line) == "\r" {
			return layer4.Yes
		}
	}
}

func (s *headScanner) scanRequestLine(in []byte) layer4.Verdict {
	const version = "HTTP/1."
	for s.part != inHeaders {
		if s.scanned == len(in) {
			return layer4.NeedMore
		}
		b, offset := in[s.scanned], s.scanned-s.start
		s.scanned++
		fits := true
		switch {
		case s.part != inVersion && b == ' ' && offset > 0, s.part == inVersion && b == '\n' && offset > len(version):
			s.begin(s.part+1, s.scanned)
		case s.part == inMethod:
			fits = offset < maxMethodLength && httpguts.IsTokenRune(rune(b))
		case s.part == inTarget:
			fits = b > ' ' && b != 0x7f
		case offset < len(version):
			fits = b == version[offset]
		case offset == len(version):
			fits = '0' <= b && b <= '9'
		default:
			fits = b == '\r' && offset == len(version)+1
		}
		if !fits {
			return layer4.No
		}
	}
	return layer4.Yes
}

func (s *headScanner) scanFrames(in []byte) layer4.Verdict {
	for {
		rest := in[s.scanned:]
		if len(rest) < frameHeaderSize {
			return layer4.NeedMore
		}
		length := int(rest[0])<<16 | int(rest[1])<<8 | int(rest[2])
		kind, flags := http2.FrameType(rest[3]), http2.Flags(rest[4])
		switch {
		case length > maxFrameSize:
			return layer4.No
		case len(rest) < frameHeaderSize+length:
			return layer4.NeedMore
		}
		s.scanned += frameHeaderSize + length
		if (kind == http2.FrameHeaders || kind == http2.FrameContinuation) && flags.Has(http2.FlagHeadersEndHeaders) {
			return layer4.Yes
		}
	}
}

// read parses the head that scan has found. It returns nil if that is malformed.
func (s *headScanner) read(in []byte) *http.Request {
	if s.part == inFrames {
		return readFrames(in[s.start:s.scanned])
	}
	request, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(in[:s.scanned]), s.scanned))
	if err != nil {
		return nil
	}
	request.Body = http.NoBody
	return request
}

func readFrames(frames []byte) *http.Request {
	framer := http2.NewFramer(io.Discard, bytes.NewReader(frames))
	framer.ReadMetaHeaders, framer.MaxHeaderListSize = hpack.NewDecoder(headerTableSize, nil), maxHeaderList
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return nil
		}
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
			return requestOf(headers)
		}
	}
}

func requestOf(headers *http2.MetaHeadersFrame) *http.Request {
	request := &http.Request{
		Method: headers.PseudoValue("method"), Host: headers.PseudoValue("authority"), RequestURI: headers.PseudoValue("path"),
		Proto: "HTTP/2.0", ProtoMajor: 2, Header: http.Header{}, Body: http.NoBody,
	}
	for _, field := range headers.RegularFields() {
		request.Header.Add(field.Name, field.Value)
	}
	if request.Host == "" {
		request.Host = request.Header.Get("Host")
	}
	var err error
	if request.Method == http.MethodConnect && request.RequestURI == "" {
		request.URL = &url.URL{Host: request.Host}
	} else {
		request.URL, err = url.ParseRequestURI(request.RequestURI)
	}
	if err != nil || request.Method == "" || headers.Truncated {
		return nil
	}
	return request
}
