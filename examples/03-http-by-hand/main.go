// An HTTP/1.0 request with callbacks: connect, write, read the head, read the body.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello from the site")
	}))
	defer site.Close()

	get(loop, site.Listener.Addr().String()).AddDoneCallback(func(body []byte, err error) {
		fmt.Printf("body: %q, error: %v\n", body, err)
		loop.Stop()
	})
	loop.Run()
}

// A request's Future owns each step and the stream, so they all end when it is done.
type request struct {
	*eventloop.Future[[]byte]
	stream *eventloop.Stream
}

func get(owner eventloop.Owner, address string) *eventloop.Future[[]byte] {
	r := &request{Future: eventloop.NewFuture[[]byte](owner)}
	eventloop.Dialer{}.Dial(r, "tcp", address).AddDoneCallback(r.onConnect)
	return r.Future
}

func (r *request) onConnect(s *eventloop.Stream, err error) {
	if err != nil {
		r.SetError(err)
		return
	}
	r.stream = s
	s.WriteString("GET / HTTP/1.0\r\n\r\n")
	s.ReadUntil(r, "\r\n\r\n", 64<<10).AddDoneCallback(r.onHead)
}

var contentLength = regexp.MustCompile(`(?i)\ncontent-length: *(\d{1,6})\r`)

func (r *request) onHead(head []byte, err error) {
	if err != nil {
		r.SetError(err)
		return
	}
	status, _, _ := bytes.Cut(head, []byte("\r\n"))
	fmt.Printf("status: %q\n", status)
	field := contentLength.FindSubmatch(head)
	if field == nil {
		r.SetError(errors.New("the response has no Content-Length under a million"))
		return
	}
	length, _ := strconv.Atoi(string(field[1]))
	r.stream.ReadBytes(r, length).AddDoneCallback(r.onBody)
}

func (r *request) onBody(body []byte, err error) {
	if err != nil {
		r.SetError(err)
		return
	}
	r.SetResult(body)
}
