//go:build linux

package fetch

import (
	"bytes"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A responder calls its function for each message that ends in the given text.
type responder struct {
	end     string
	respond func(*eventloop.Stream)
}

func (r responder) OnData(s *eventloop.Stream, in []byte) int {
	if !bytes.HasSuffix(in, []byte(r.end)) {
		return 0
	}
	r.respond(s)
	return len(in)
}

func (responder) OnEOF(s *eventloop.Stream, _ []byte) { s.Close() }

// BenchmarkSmallReplies has 64 clients, the handler and its service on one loop.
func BenchmarkSmallReplies(b *testing.B) {
	loop, done, left := looptest.Start(b), make(chan struct{}), b.N
	listen := func(accept func(*eventloop.Stream)) string {
		return looptest.Get(b, loop, func() string {
			listener, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", accept)
			if err != nil {
				panic(err)
			}
			return listener.Addr().String()
		})
	}
	service := responder{"\r\n\r\n", func(s *eventloop.Stream) {
		s.WriteString("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\nhello world.")
	}}
	client := responder{".\n", func(s *eventloop.Stream) {
		if left--; left > 0 {
			s.WriteString("line\n")
		} else if left == 0 {
			close(done)
		}
	}}

	h := new(Handler)
	h.URL = "http://" + listen(func(s *eventloop.Stream) { s.SetReceiver(service) }) + "/{l4.line}"
	if err := h.Provision(caddy.Context{Context: b.Context()}); err != nil {
		b.Fatal(err)
	}
	address := listen(func(s *eventloop.Stream) { h.Handle(layer4test.NewConn(s, "127.0.0.1:1")) })
	b.ReportAllocs()
	b.ResetTimer()
	looptest.Do(b, loop, func() {
		for range 64 {
			eventloop.Dialer{}.Dial(loop, "tcp", address).AddDoneCallback(func(s *eventloop.Stream, err error) {
				if err != nil {
					panic(err)
				}
				s.SetReceiver(client)
				s.WriteString("line\n")
			})
		}
	})
	<-done
}
