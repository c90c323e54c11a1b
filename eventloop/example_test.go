//go:build linux

package eventloop_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A server that echoes lines, and its client, on one loop.
func Example() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	server, err := eventloop.Listen(loop, "tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		eventloop.Go(s, func(co *eventloop.Coroutine) (any, error) {
			for {
				line, err := s.ReadUntil(co, "\n", 1024).Await(co)
				if err != nil {
					return nil, err // which ends the connection
				}
				s.Write(line)
			}
		})
	})
	if err != nil {
		panic(err)
	}

	answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		s, err := eventloop.Dialer{}.Dial(co, "tcp", server.Addr().String()).Await(co)
		if err != nil {
			return nil, err
		}
		s.WriteString("hello\n")
		return eventloop.WithTimeout(co, time.Minute, s.ReadUntil(co, "\n", 1024)).Await(co)
	})
	fmt.Printf("%q %v\n", answer, err)
	// Output: "hello\n" <nil>
}

func ExampleSelect() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	jobs := eventloop.NewQueue[string](0)
	eventloop.CallLater(loop, time.Millisecond, func() { jobs.Put(loop, "a job") })
	fmt.Println(eventloop.RunSync(loop, func(co *eventloop.Coroutine) (string, error) {
		job := jobs.Get(co)
		switch first, err := eventloop.Select(co, job, eventloop.Sleep(co, time.Minute)).Await(co); {
		case err != nil:
			return "", err
		case first == 0:
			return job.Result()
		}
		return "", errors.New("no job came")
	}))
	// Output: a job <nil>
}

func ExampleRunOn() {
	group, err := eventloop.NewGroup(1, eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer group.Shutdown(context.Background())

	fmt.Println(eventloop.RunOn(context.Background(), group.Loops()[0], func(co *eventloop.Coroutine) (string, error) {
		_, err := eventloop.Sleep(co, time.Millisecond).Await(co)
		return "slept on the loop", err
	}))
	// Output: slept on the loop <nil>
}

// Code that was written for package net serves a stream.
func ExampleStream_NetConn() {
	group, err := eventloop.NewGroup(0, eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer group.Shutdown(context.Background())

	address, err := group.Listen("tcp", "127.0.0.1:0", func(s *eventloop.Stream) {
		go func(conn net.Conn) {
			defer conn.Close()
			io.Copy(conn, conn)
		}(s.NetConn())
	})
	if err != nil {
		panic(err)
	}

	client, err := net.Dial("tcp", address.String())
	if err != nil {
		panic(err)
	}
	defer client.Close()
	fmt.Fprintln(client, "hello")
	line, _ := bufio.NewReader(client).ReadString('\n')
	fmt.Print(line)
	// Output: hello
}
