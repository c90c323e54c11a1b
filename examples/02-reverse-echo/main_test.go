package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheClientGetsItsMessagesBackwardsUntilExit(t *testing.T) {
	exampletest.Type(t, "hello world\r\nstressed\nexit\nunheard\n")
	exampletest.Expect(t, main, `
Type lines.*
hello world -> dlrow olleh
stressed -> desserts
`)
}

func TestTheClientStopsAtTheEndOfItsInput(t *testing.T) {
	exampletest.Type(t, "live")
	exampletest.Expect(t, main, "Type lines.*\nlive -> evil\n")
}
