// A reverse-echo server as a coroutine, and its client under RunSync.
package main

import (
	"fmt"
	"slices"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	if _, err := eventloop.RunSync(loop, client); err != nil {
		panic(err)
	}
}

func accept(s *eventloop.Stream) {
	// The stream owns the coroutine: if the client is cut off, it is cancelled.
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		for {
			piece, err := s.ReadSome(co, 20).Await(co)
			if err != nil {
				s.Close() // the client has finished
				return nil, nil
			}
			slices.Reverse(piece)
			s.Write(piece)
		}
	})
}

func client(co *eventloop.Coroutine) (any, error) {
	server, err := eventloop.Listen(co, "tcp", "127.0.0.1:0", accept)
	if err != nil {
		return nil, err
	}
	s, err := eventloop.Dialer{}.Dial(co, "tcp", server.Addr().String()).Await(co)
	if err != nil {
		return nil, err
	}
	for _, message := range []string{"hello world", "stressed"} {
		s.WriteString(message)
		answer, err := s.ReadBytes(co, len(message)).Await(co)
		if err != nil {
			return nil, err
		}
		fmt.Printf("%s -> %s\n", message, answer)
	}
	return nil, nil // the coroutine owns the listener and the stream, so both are closed
}
