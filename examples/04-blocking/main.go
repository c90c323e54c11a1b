// A page that blocks the loop holds up every other, and is reported. One that awaits does not.
//
//	curl localhost:8888/blocking &    curl localhost:8888/index   # waits for 5 s
//	curl localhost:8888/nonblocking & curl localhost:8888/index   # answers at once
//	curl localhost:8888/executor &    curl localhost:8888/index   # answers at once
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/web"
)

var address = flag.String("listen", "127.0.0.1:8888", "the address to serve")

func main() {
	flag.Parse()
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		log.Fatal(err)
	}
	handler := routes(loop)
	go loop.Run()
	log.Printf("serving http://%s/", *address)
	log.Fatal(http.ListenAndServe(*address, handler))
}

var nap = flag.Duration("nap", 5*time.Second, "how long the slow pages take")

func routes(loop *eventloop.Loop) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", web.NewHandler(index, loop))
	mux.Handle("GET /index", web.NewHandler(index, loop))
	mux.Handle("GET /blocking", web.NewHandler(blocking, loop))
	mux.Handle("GET /nonblocking", web.NewHandler(nonblocking, loop))
	mux.Handle("GET /executor", web.NewHandler(onTheExecutor, loop))
	return mux
}

func index(_ *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
	fmt.Fprintln(w, "index")
	return nil
}

func blocking(_ *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
	time.Sleep(*nap) // the mistake: nothing else on the loop runs meanwhile
	fmt.Fprintln(w, "blocking")
	return nil
}

func nonblocking(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
	_, err := eventloop.Sleep(co, *nap).Await(co)
	fmt.Fprintln(w, "nonblocking")
	return err
}

// onTheExecutor is the way to call code that can only block.
func onTheExecutor(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
	text, err := eventloop.RunInExecutor(co, nil, func(context.Context) (string, error) {
		time.Sleep(*nap)
		return "executor", nil
	}).Await(co)
	fmt.Fprintln(w, text)
	return err
}
