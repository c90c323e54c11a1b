package main

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
)

func TestTheCrawlerFindsEveryPage(t *testing.T) {
	exampletest.Expect(t, main, `
found 31 pages
`)
}
