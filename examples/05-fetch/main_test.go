package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestBothStylesFetchAndTimeOutAlike(t *testing.T) {
	exampletest.Expect(t, main, `
callback: 200 "hello"
coroutine: 200 "hello"
callback: timed out
coroutine: timed out
`)
}
