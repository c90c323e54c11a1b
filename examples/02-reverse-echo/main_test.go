package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheClientGetsItsMessagesBackwards(t *testing.T) {
	exampletest.Expect(t, main, `
hello world -> dlrow olleh
stressed -> desserts
`)
}
