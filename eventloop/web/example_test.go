//go:build linux

package web_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/web"
)

// A page that counts down, and sends each number when it is due.
func Example() {
	group, err := eventloop.NewGroup(0, eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer group.Shutdown(context.Background())

	countdown := web.NewHandler(func(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
		for n := 3; n > 0; n-- {
			fmt.Fprint(w, n, " ")
			if _, err := eventloop.All(co, w.Flush(), eventloop.Sleep(co, time.Millisecond)).Await(co); err != nil {
				return err
			}
		}
		fmt.Fprint(w, "go")
		return nil
	}, group.Loops()...)

	response := httptest.NewRecorder()
	countdown.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(response.Body)
	// Output: 3 2 1 go
}
