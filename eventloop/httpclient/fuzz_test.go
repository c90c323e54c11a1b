package httpclient

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"testing"
)

// scanHead reads a head that arrives step bytes at a time.
func scanHead(text []byte, step int) (h head, size int, err error) {
	var scanner headScanner
	for arrived := 0; arrived < len(text) && size == 0 && err == nil; {
		arrived = min(arrived+step, len(text))
		size, err = scanner.scan(text[:arrived])
	}
	if size > 0 {
		h, err = parseHead(bytes.Clone(text[:size]))
	}
	return h, size, err
}

// A head reads the same however it is cut, and where net/http takes it too, they agree on the framing.
func FuzzHead(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nA: b\r\n c\r\n\r\nok"), uint8(0))
	f.Add([]byte("HTTP/1.1 404\nTransfer-Encoding: Chunked\nConnection: close\n\n"), uint8(3))
	f.Add([]byte("HTTP/1.0 200 \r\n \r\n\r\n"), uint8(1))
	f.Add([]byte("HTTP/1.\n\n"), uint8(1))
	f.Fuzz(func(t *testing.T, text []byte, step uint8) {
		h, size, err := scanHead(text, len(text))
		if whole, cut := fmt.Sprint(h, size, err), fmt.Sprint(scanHead(text, int(step)+1)); whole != cut {
			t.Fatalf("whole it is %q, and cut %q", whole, cut)
		}
		theirs, theirErr := http.ReadResponse(bufio.NewReader(bytes.NewReader(text)), nil)
		if theirErr != nil {
			return
		}
		defer theirs.Body.Close()
		if size > 0 && err == nil && (h.status != theirs.StatusCode || h.chunked != (theirs.TransferEncoding != nil) ||
			h.status == http.StatusOK && h.length != theirs.ContentLength) {
			t.Fatalf("we read %+v, and net/http %+v", h, theirs)
		}
	})
}

// scanChunks reads a chunked body that arrives step bytes at a time.
func scanChunks(text []byte, step int) (body string, used int, done bool, err error) {
	scanner := newBodyScanner(&head{chunked: true})
	for arrived := 0; scanner.state != bodyDone; {
		piece, n, err := scanner.scan(text[used:arrived])
		if body, used = body+string(piece), used+n; err != nil || n == 0 && arrived == len(text) {
			return body, used, false, err
		}
		if n == 0 {
			arrived = min(arrived+step, len(text))
		}
	}
	return body, used, true, nil
}

// Chunks read the same however they are cut, and where net/http takes them too, they agree on the body.
func FuzzChunks(f *testing.F) {
	f.Add([]byte("2;x=y\r\nok\r\nA\r\n0123456789\r\n0\r\nA: b\r\n\r\nrest"), uint8(0))
	f.Add([]byte("1\nx\n0\n\n"), uint8(2))
	f.Add([]byte("7fffffffffffffff\r\nabc"), uint8(4))
	f.Fuzz(func(t *testing.T, text []byte, step uint8) {
		body, used, done, err := scanChunks(text, len(text))
		if whole, cut := fmt.Sprint(body, used, done, err), fmt.Sprint(scanChunks(text, int(step)+1)); whole != cut {
			t.Fatalf("whole it is %q, and cut %q", whole, cut)
		}
		if theirs, err := io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(text))); done && err == nil && body != string(theirs) {
			t.Fatalf("we read %q, and net/http %q", body, theirs)
		}
	})
}
