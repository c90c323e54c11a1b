package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheResponseIsReadInTwoSteps(t *testing.T) {
	exampletest.Expect(t, main, `
status: "HTTP/1.0 200 OK"
body: "hello from the site", error: <nil>
`)
}
