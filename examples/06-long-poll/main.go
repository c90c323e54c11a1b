// A long poll: one connection waits on a Future that another resolves.
package main

import (
	"bytes"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	if _, err := eventloop.RunSync(loop, demonstrate); err != nil {
		panic(err)
	}
}

// A board needs no lock: all its connections are on one loop.
type board struct{ news *eventloop.Future[[]byte] }

func (b *board) accept(s *eventloop.Stream) {
	eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
		if line, err := s.ReadUntil(co, "\n", 1024).Await(co); err == nil {
			b.serve(co, s, line)
		}
		s.Close()
		return nil, nil
	})
}

// serve takes one line: "wait" for the next message, or a message for all who wait.
func (b *board) serve(co *eventloop.Coroutine, s *eventloop.Stream, line []byte) {
	if string(bytes.TrimSpace(line)) != "wait" {
		b.news.SetResult(line)
		b.news = eventloop.NewFuture[[]byte](co.Loop())
		return
	}
	s.WriteString("waiting\n")
	// Without the Shield, one client's timeout would cancel the news for all.
	message, err := eventloop.WithTimeout(co, time.Minute, eventloop.Shield(co, b.news)).Await(co)
	if err != nil {
		message = []byte("no news\n")
	}
	s.Write(message)
}

func demonstrate(co *eventloop.Coroutine) (any, error) {
	b := &board{news: eventloop.NewFuture[[]byte](co.Loop())}
	server, err := eventloop.Listen(co, "tcp", "127.0.0.1:0", b.accept)
	if err != nil {
		return nil, err
	}
	dial := func() *eventloop.Future[*eventloop.Stream] {
		return eventloop.Dialer{}.Dial(co, "tcp", server.Addr().String())
	}
	clients, err := eventloop.All(co, dial(), dial()).Await(co)
	if err != nil {
		return nil, err
	}
	reader := clients[0]
	for i, line := range []string{"wait\n", "the kettle has boiled\n"} {
		clients[i].WriteString(line)
		heard, err := reader.ReadUntil(co, "\n", 1024).Await(co)
		if err != nil {
			return nil, err
		}
		fmt.Printf("client %d says %q, client 0 hears %q\n", i, line, heard)
	}
	return nil, nil
}
