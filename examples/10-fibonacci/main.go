// Fibonacci numbers from a generator, and then from a coroutine that hands them to another.
package main

import (
	"fmt"
	"iter"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// fibonacci is a generator. It needs no loop: its consumer's for statement drives it.
func fibonacci() iter.Seq[int] {
	return func(yield func(int) bool) {
		for a, b := 0, 1; yield(a); {
			a, b = b, a+b
		}
	}
}

func main() {
	for n := range fibonacci() {
		if n > 40 {
			break
		}
		fmt.Print(n, " ")
	}
	fmt.Println("from a generator")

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
		for n := range fibonacci() {
			if _, err := numbers.Put(co, n).Await(co); err != nil {
				return nil, err
			}
		}
		return nil, nil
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
