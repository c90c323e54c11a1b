// A reverse-echo server as a coroutine, and a client under RunSync that sends
// it each line that you type, until "exit".
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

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
				return nil, err // the end of input closes the stream in order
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
	fmt.Println(`Type lines, or "exit" to stop.`)
	for typed := bufio.NewScanner(os.Stdin); ; {
		// Reading standard input blocks, so it is done off the loop.
		more, err := eventloop.RunInExecutor(co, nil, func(context.Context) (bool, error) {
			return typed.Scan(), typed.Err()
		}).Await(co)
		message := typed.Text()
		if err != nil || !more || strings.EqualFold(strings.TrimSpace(message), "exit") {
			return nil, err // the coroutine owns the listener and the stream, so both are closed
		}
		s.WriteString(message)
		answer, err := s.ReadBytes(co, len(message)).Await(co)
		if err != nil {
			return nil, err
		}
		fmt.Printf("%s -> %s\n", message, answer)
	}
}
