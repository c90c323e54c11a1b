package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheFunctionsTakeTurnsUntilTheDeadline(t *testing.T) {
	exampletest.Expect(t, main, `
(ready\nsteady\njump\n){0,2}(ready\n(steady\n)?)?time is up
`)
}
