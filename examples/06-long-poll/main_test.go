//go:build linux

package main

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/caddy-ioloop/ioloop/examples/internal/exampletest"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

func TestAMessageEndsEveryWaitThoughOneHasTimedOut(t *testing.T) {
	usual := *patience
	t.Cleanup(func() { *patience = usual })
	loop := looptest.Start(t)
	site := exampletest.Serve(t, looptest.Get(t, loop, func() http.Handler { return routes(loop) }))
	first, second := site.Get("/wait"), site.Get("/wait")
	looptest.Do(t, loop, func() { *patience = 0 })
	site.Get("/wait")("waiting\nno news\n")

	posted, err := site.Client().PostForm(site.URL+"/post", url.Values{"message": {"tea"}})
	if err != nil {
		t.Fatal(err)
	}
	defer posted.Body.Close()
	first("waiting\n\"tea\"\n")
	second("waiting\n\"tea\"\n")
}
