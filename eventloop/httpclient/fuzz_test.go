package httpclient

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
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
		h, err = parseHead(bytes.Clone(text[:size]), "GET")
	}
	return h, size, err
}

// A head reads the same however it is cut, and where net/http takes it too, they agree on the framing.
func FuzzHead(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nA: b\r\n c\r\n\r\nok"), uint8(0))
	f.Add([]byte("HTTP/1.1 404\nTransfer-Encoding: Chunked\nConnection: close\n\n"), uint8(3))
	f.Add([]byte("HTTP/1.0 200 \r\n \r\n\r\n"), uint8(1))
	f.Add([]byte("HTTP/1.\n\n"), uint8(1))
	f.Add([]byte("HTTP/1.1 100\nTransfer-Encoding: chunked\n\n"), uint8(1))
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
		bodiless := theirs.Body == http.NoBody
		if size > 0 && err == nil && (h.status != theirs.StatusCode || (h.length == 0) != bodiless ||
			h.chunked != (theirs.TransferEncoding != nil && !bodiless) || h.status == http.StatusOK && h.length != theirs.ContentLength) {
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

// Whatever a request is made of, it is refused, or is one request for the place that package url reads in it.
func FuzzRequest(f *testing.F) {
	f.Add("POST", "HTTP://user:pass@Example.com:8080/a b/é%2F?c=d#e", "X-Key", "1", []byte("GET / HTTP/1.1\r\n\r\n"))
	f.Add("", "https://[::1]?a=http://b/", "host", "other", []byte(nil))
	f.Add("GET", "http://a/\r\nB: c", "D", "e\r\n", []byte(nil))
	f.Fuzz(func(t *testing.T, method, address, name, value string, body []byte) {
		var m message
		if m.compose(new(Client), &Request{Method: method, URL: address, Header: []Field{{name, value}}, Body: body}) != nil {
			return
		}
		want, err := url.Parse(address)
		if err != nil {
			return // a stray percent sign is the server's to judge
		}
		if origin, _ := originOf(want); origin != m.site.Origin {
			t.Fatalf("we go to %v, and package url to %v", m.site.Origin, origin)
		}
		in := bufio.NewReader(bytes.NewReader(m.wire))
		got, err := http.ReadRequest(in)
		if err != nil {
			t.Fatalf("%q: %v", m.wire, err)
		}
		gotBody, _ := io.ReadAll(got.Body)
		rest, _ := io.ReadAll(in)
		if got.URL.Path != "/"+strings.TrimPrefix(want.Path, "/") || !bytes.Equal(gotBody, body) || len(rest) > 0 {
			t.Fatalf("%q is read as %q with the body %q, and then %q", m.wire, got.URL.Path, gotBody, rest)
		}
	})
}

// A redirect that is followed goes to the origin that was checked, and takes the URL's password nowhere else.
func FuzzRedirect(f *testing.F) {
	for _, location := range []string{"../é%2F?a#b", "//other/", "HTTP://HOME:80", "http://home@other", `/\away`, "http:///x", "/.//other"} {
		f.Add(location)
	}
	f.Fuzz(func(t *testing.T, location string) {
		to, origin := resolve("http://user:pass@home/a/b", location)
		var m message
		if to == nil || m.compose(new(Client), &Request{URL: to.String()}) != nil {
			return
		}
		if m.site.Origin != origin || (m.site.authorization != "") != (origin == Origin{Address: "home:80"}) {
			t.Fatalf("%v was checked, and %v gets %q", origin, m.site.Origin, m.wire)
		}
	})
}
