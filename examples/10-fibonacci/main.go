// One coroutine produces Fibonacci numbers for another, one at a time.
package main

import (
	"fmt"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	if _, err := eventloop.RunSync(loop, consume); err != nil {
		panic(err)
	}
}

func consume(co *eventloop.Coroutine) (any, error) {
	numbers := eventloop.NewQueue[int](1)
	// The producer never returns. We own it, so it is cancelled when we do.
	eventloop.Go(co, func(co *eventloop.Coroutine) (any, error) {
		defer fmt.Println("the producer has stopped")
		for a, b := 0, 1; ; a, b = b, a+b {
			if _, err := numbers.Put(co, a).Await(co); err != nil {
				return nil, err
			}
		}
	})

	for range 10 {
		n, err := numbers.Get(co).Await(co)
		if err != nil {
			return nil, err
		}
		fmt.Print(n, " ")
	}
	fmt.Println("and so on")
	return nil, nil
}
