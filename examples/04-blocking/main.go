// A handler that sleeps the thread stalls a second client, and is reported.
// One that awaits Sleep, or sleeps on the executor, does not.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const nap = 500 * time.Millisecond

type handler = func(*eventloop.Coroutine) (struct{}, error)

func sleepTheThread(*eventloop.Coroutine) (struct{}, error) {
	time.Sleep(nap)
	return struct{}{}, nil
}

func awaitSleep(co *eventloop.Coroutine) (struct{}, error) {
	return eventloop.Sleep(co, nap).Await(co)
}

func useTheExecutor(co *eventloop.Coroutine) (struct{}, error) {
	return eventloop.RunInExecutor(co, nil, func(context.Context) (struct{}, error) {
		time.Sleep(nap)
		return struct{}{}, nil
	}).Await(co)
}

func main() {
	loop, err := eventloop.New(eventloop.Options{Report: func(err error) { fmt.Println("report:", err) }})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	for _, slow := range []handler{sleepTheThread, awaitSleep, useTheExecutor} {
		answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) { return twoClients(co, slow) })
		if err != nil {
			panic(err)
		}
		fmt.Printf("the second client was served %s\n", answer)
	}
}

// twoClients returns what a second client is told, while the first is given to slow.
func twoClients(co *eventloop.Coroutine, slow handler) ([]byte, error) {
	var first *eventloop.Future[struct{}]
	server, err := eventloop.Listen(co, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		if first == nil {
			first = eventloop.Go(s, slow)
			first.AddDoneCallback(func(struct{}, error) { s.Close() })
			return
		}
		s.ReadUntil(s, "\n", 100).AddDoneCallback(func([]byte, error) {
			if first.Done() {
				s.WriteString("only after the first")
			} else {
				s.WriteString("at once")
			}
			s.Close()
		})
	})
	if err != nil {
		return nil, err
	}
	var client *eventloop.Stream
	for range 2 {
		if client, err = (eventloop.Dialer{}).Dial(co, "tcp", server.Addr().String()).Await(co); err != nil {
			return nil, err
		}
	}
	client.WriteString("anybody there?\n")
	answer, err := client.ReadUntilClose(co, 100).Await(co)
	if err == nil {
		_, err = first.Await(co) // nothing can interrupt time.Sleep, so see it out
	}
	return answer, err
}
