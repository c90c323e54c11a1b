package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestEachPeerHasItsOwnCount(t *testing.T) {
	exampletest.Expect(t, main, `
red is your datagram 1
green is your datagram 2
blue is your datagram 1
`)
}
