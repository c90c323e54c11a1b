package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestOneClientsMessageEndsTheOthersWait(t *testing.T) {
	exampletest.Expect(t, main, `
client 0 says "wait\\n", client 0 hears "waiting\\n"
client 1 says "the kettle has boiled\\n", client 0 hears "the kettle has boiled\\n"
`)
}
