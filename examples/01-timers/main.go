// Three functions schedule one another, until a deadline stops the loop.
package main

import (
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

	deadline := loop.Now().Add(500 * time.Millisecond)
	after := func(name string, next func()) {
		fmt.Println(name)
		if loop.Now().Before(deadline) {
			eventloop.CallLater(loop, 100*time.Millisecond, next)
		} else {
			loop.Stop()
		}
	}
	var ready, steady, jump func()
	ready = func() { after("ready", steady) }
	steady = func() { after("steady", jump) }
	jump = func() { after("jump", ready) }

	eventloop.CallSoon(loop, ready)
	loop.Run()
	fmt.Println("time is up")
}
