//go:build linux

package dial_test

import (
	"fmt"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
)

// A Dialer sends its header before the application's bytes. Here, the server sends both back.
func ExampleDialer() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	server, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		s.ReadUntilClose(s, 100).AddDoneCallback(func(all []byte, _ error) { s.Write(all); s.Close() })
	})
	if err != nil {
		panic(err)
	}

	dialer := dial.Dialer{Header: func(*eventloop.Stream) []byte { return []byte("PROXY UNKNOWN\r\n") }}
	answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		s, err := dialer.Dial(co, "tcp", server.Addr().String()).Await(co)
		if err != nil {
			return nil, err
		}
		s.WriteString("hello")
		s.CloseWrite()
		return s.ReadUntilClose(co, 100).Await(co)
	})
	fmt.Printf("%q %v\n", answer, err)
	// Output: "PROXY UNKNOWN\r\nhello" <nil>
}
