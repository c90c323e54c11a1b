package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheGamesOverlapOnlyWhenPlayedAtOnce(t *testing.T) {
	exampletest.Expect(t, main, `
in turn: 24 games, up to 1 at a time, in .*
all at once: 24 games, up to 24 at a time, in .*
`)
}
