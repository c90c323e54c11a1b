//go:build linux

package layer4_test

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

type Handler struct{}

func (*Handler) Handle(c *layer4.Conn) { c.SetReceiver(echo{}) }

type echo struct{}

func (echo) OnData(s *eventloop.Stream, in []byte) int { s.Write(in); return len(in) }
func (echo) OnEOF(s *eventloop.Stream, _ []byte)       { s.Close() }

// A handler that echoes, run on a stream in memory.
func ExampleHandler() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		client, server := eventloop.Pair(co)
		new(Handler).Handle(layer4test.NewConn(server, "192.0.2.1:1000"))
		client.WriteString("hello")
		client.CloseWrite()
		return client.ReadUntilClose(co, 100).Await(co)
	})
	fmt.Println(string(answer), err)
	// Output: hello <nil>
}

type Forwarder struct{}

// findBackend stands for a query to a database.
var findBackend func(context.Context, netip.Addr) (string, error)

// Handle joins the client to a backend, whose address takes a blocking call to find.
func (*Forwarder) Handle(c *layer4.Conn) {
	ip := c.RemoteAddr().Addr() // the job below must not touch c
	eventloop.Go(c, func(co *eventloop.Coroutine) (any, error) {
		address, err := eventloop.RunInExecutor(co, nil, func(ctx context.Context) (string, error) {
			return findBackend(ctx, ip)
		}).Await(co)
		if err != nil {
			return nil, err
		}
		// The owner is c: a stream that co owned would be closed when co returns.
		backend, err := eventloop.Dialer{Timeout: 5 * time.Second}.Dial(c, "tcp", address).Await(co)
		if err != nil {
			return nil, err
		}
		eventloop.Relay(c.Stream, backend) // which closes both in the end
		return nil, nil
	})
}

// A handler that forwards its client, here to a server that echoes.
func ExampleHandler_forward() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	backend, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) { s.SetReceiver(echo{}) })
	if err != nil {
		panic(err)
	}
	address := backend.Addr().String()
	findBackend = func(context.Context, netip.Addr) (string, error) { return address, nil }

	answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		client, server := eventloop.Pair(co)
		new(Forwarder).Handle(layer4test.NewConn(server, "192.0.2.1:1000"))
		client.WriteString("hello")
		client.CloseWrite()
		return client.ReadUntilClose(co, 100).Await(co)
	})
	fmt.Println(string(answer), err)
	// Output: hello <nil>
}

func ExampleLines() {
	lines := layer4.Lines{Max: 80}
	in := []byte("one\r\ntwo\nthr")
	for {
		line, consumed, ok := lines.Cut(in, false)
		if in = in[consumed:]; !ok {
			break
		}
		fmt.Printf("%s\n", line.Text)
	}
	fmt.Printf("%q waits for more\n", in)
	// Output:
	// one
	// two
	// "thr" waits for more
}

func ExampleCompileTemplate() {
	template, err := layer4.CompileTemplate("hello, {l4.conn.remote_ip}")
	if err != nil {
		panic(err)
	}
	fmt.Println(template.Expand(layer4test.NewConn(nil, "192.0.2.1:1000")))
	// Output: hello, 192.0.2.1 <nil>
}
