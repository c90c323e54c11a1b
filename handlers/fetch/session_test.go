//go:build linux

package fetch

import (
	"bytes"
	"net"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

func TestRefusedLinesTakeNoMoreOfATurnThanThePipeline(t *testing.T) {
	h := &Handler{Config: httpservice.Config{URL: "http://127.0.0.1/{l4.line}"}, MaxLine: 2}
	if err := h.Provision(caddy.Context{Context: t.Context()}); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	loop := looptest.Start(t)
	for _, line := range []string{"..\n", "long\n"} {
		stream, err := looptest.Await(t, loop, func() *eventloop.Future[*eventloop.Stream] {
			return eventloop.Dialer{}.Dial(loop, "tcp", listener.Addr().String())
		})
		if err != nil {
			t.Fatal(err)
		}
		consumed := looptest.Get(t, loop, func() int {
			return h.newSession(&layer4.Conn{Stream: stream}).OnData(stream, bytes.Repeat([]byte(line), 1000))
		})
		if taken := consumed / len(line); taken != h.Pipeline {
			t.Errorf("one call took %d lines of %q, want %d", taken, line, h.Pipeline)
		}
	}
}
