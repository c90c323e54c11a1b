package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestOnlyTheHandlerThatBlocksStallsTheSecondClient(t *testing.T) {
	exampletest.Expect(t, main, `
(report: .*\n)*report: .*sleepTheThread \(.*main.go:\d+\) held the loop for .*
(report: .*\n)*the second client was served only after the first
(report: .*\n)*the second client was served at once
(report: .*\n)*the second client was served at once(\nreport: .*)*
`)
}
