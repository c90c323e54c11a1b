//go:build linux

package httpclient_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

// Two fetches at once.
func Example() {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "page ", r.URL.Path) }))
	defer site.Close()
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	client := httpclient.New(loop, httpclient.Options{})
	responses, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]*httpclient.Response, error) {
		a := client.Fetch(co, httpclient.Request{URL: site.URL + "/a"})
		b := client.Fetch(co, httpclient.Request{URL: site.URL + "/b"})
		return eventloop.All(co, a, b).Await(co)
	})
	if err != nil {
		panic(err)
	}
	for _, response := range responses {
		fmt.Println(response.Status, string(response.Body))
	}
	// Output:
	// 200 page /a
	// 200 page /b
}
