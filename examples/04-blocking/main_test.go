//go:build linux

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestOnlyThePageThatBlocksHoldsTheLoop(t *testing.T) {
	*nap = time.Second
	stacks := make(chan string, 10)
	loop := looptest.StartWith(t, eventloop.Options{Blocked: func(stack string) { stacks <- stack }})
	site := exampletest.Serve(t, routes(loop))
	site.Get("/blocking")("blocking\n")
	if stack := looptest.Receive(t, stacks); !strings.Contains(stack, ".blocking\n") {
		t.Errorf("the report does not name the page:\n%s", stack)
	}

	site.Get("/index")("index\n")
	before := loop.Busy()
	site.Get("/nonblocking")("nonblocking\n")
	site.Get("/executor")("executor\n")
	site.Get("/index")("index\n")
	if held := loop.Busy() - before; held >= *nap {
		t.Errorf("the pages that await held the loop for %v", held)
	}
}
