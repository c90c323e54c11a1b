//go:build linux

package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestBothStylesFetchAndTimeOutAlike(t *testing.T) {
	loop := looptest.Start(t)
	site := exampletest.Serve(t, looptest.Get(t, loop, func() http.Handler { return routes(loop) }))
	for _, style := range []string{"/coroutine", "/callback"} {
		looptest.Do(t, loop, func() { *timeout = looptest.Patience })
		site.Get(style + "/hello")("fetched 200 \"hello\"\n")
		looptest.Do(t, loop, func() { *timeout = 50 * time.Millisecond })
		site.Get(style + "/stuck")("timed out\n")
	}
}
