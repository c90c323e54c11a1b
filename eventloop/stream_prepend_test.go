//go:build linux

package eventloop_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func TestPrependedBytesComeBeforeInputThatIsWaiting(t *testing.T) {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer loop.Close()
	server, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) { s.WriteString("abc") })
	if err != nil {
		t.Fatal(err)
	}
	got, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		s, err := eventloop.Dialer{}.Dial(co, "tcp", server.Addr().String()).Await(co)
		if err != nil {
			return nil, err
		}
		if _, err := s.ReadBytes(co, 1).Await(co); err != nil {
			return nil, err
		}
		s.Prepend([]byte("123"))
		return s.ReadBytes(co, 5).Await(co)
	})
	if string(got) != "123bc" {
		t.Errorf("got %q and error %v", got, err)
	}
}
