//go:build linux

package httpservice_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

// A handler asks a service about a client and one of its lines, which is escaped for its place in the URL.
func Example() {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Query()) }))
	defer site.Close()
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()

	// In the handler's Provision, and its Cleanup:
	config := httpservice.Config{URL: site.URL + "/check?ip={l4.conn.remote_ip}&line={l4.line}"}
	service, err := config.Provision(caddy.Context{Context: context.Background()}, httpservice.Use{Handler: "check", Lines: true})
	if err != nil {
		panic(err)
	}
	defer service.Retire()

	// For each connection:
	client := &layer4test.NewConn(nil, "192.0.2.1:1000").Client
	answer, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
		caller, began := service.On(co.Loop()), time.Now()
		request, err := caller.Request(client, []byte("a&admin=1"))
		if err != nil {
			return nil, err
		}
		response, err := caller.Fetch(co, request).Await(co)
		if service.Report(client, began, err); err != nil {
			return nil, err
		}
		return response.Body, nil
	})
	fmt.Println(string(answer), err)
	// Output: map[ip:[192.0.2.1] line:[a&admin=1]] <nil>
}
