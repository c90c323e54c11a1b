package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheProducerStopsWithItsConsumer(t *testing.T) {
	exampletest.Expect(t, main, `
0 1 1 2 3 5 8 13 21 34 from a generator
0 1 1 2 3 5 8 13 21 34 and so on
the producer has stopped
`)
}
