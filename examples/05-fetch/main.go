// One fetch in both styles, callback and coroutine, each with a timeout.
package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

func main() {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stuck" {
			<-r.Context().Done() // until the client gives up
		}
		fmt.Fprint(w, "hello")
	}))
	defer site.Close()

	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	client := httpclient.New(loop, httpclient.Options{})
	for _, request := range []httpclient.Request{
		{URL: site.URL + "/", Timeout: 20 * time.Second},
		{URL: site.URL + "/stuck", Timeout: 50 * time.Millisecond},
	} {
		client.Fetch(loop, request).AddDoneCallback(func(response *httpclient.Response, err error) {
			show("callback", response, err)
			loop.Stop()
		})
		loop.Run()

		response, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) (*httpclient.Response, error) {
			return client.Fetch(co, request).Await(co)
		})
		show("coroutine", response, err)
	}
}

func show(style string, response *httpclient.Response, err error) {
	switch {
	case errors.Is(err, eventloop.ErrTimeout):
		fmt.Printf("%s: timed out\n", style)
	case err != nil:
		fmt.Printf("%s: %v\n", style, err)
	default:
		fmt.Printf("%s: %d %q\n", style, response.Status, response.Body)
	}
}
