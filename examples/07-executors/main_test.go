package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheLoopTicksWhileTheJobsRun(t *testing.T) {
	exampletest.Expect(t, main, `
the command is done
there are 5133 primes under 50,000
the loop ticked [1-9]\d* times meanwhile
`)
}
