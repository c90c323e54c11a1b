// A page that fetches another, in both styles, with a timeout. The pages that it fetches are its own.
//
//	curl localhost:8888/coroutine/hello
//	curl localhost:8888/callback/hello
//	curl localhost:8888/coroutine/stuck   # times out after 2 s
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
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

var timeout = flag.Duration("timeout", 2*time.Second, "how long a fetch may take")

// A fetcher's client belongs to the loop, so its pages run on that one alone.
type fetcher struct{ client *httpclient.Client }

func routes(loop *eventloop.Loop) http.Handler {
	f := fetcher{httpclient.New(loop, httpclient.Options{})}
	mux := http.NewServeMux()
	mux.Handle("GET /coroutine/{page}", web.NewHandler(f.withCoroutine, loop))
	mux.Handle("GET /callback/{page}", web.NewHandler(f.withCallback, loop))
	mux.HandleFunc("GET /pages/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	mux.HandleFunc("GET /pages/stuck", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	return mux
}

// fetch is owned by the request's coroutine, so it is given up if the client leaves.
func (f fetcher) fetch(co *eventloop.Coroutine, r *http.Request) *eventloop.Future[*httpclient.Response] {
	page := fmt.Sprintf("http://%v/pages/%s", r.Context().Value(http.LocalAddrContextKey), url.PathEscape(r.PathValue("page")))
	return f.client.Fetch(co, httpclient.Request{URL: page, Timeout: *timeout})
}

func (f fetcher) withCoroutine(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
	fetched, err := f.fetch(co, r).Await(co)
	show(w, fetched, err)
	return nil
}

func (f fetcher) withCallback(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
	finished := eventloop.NewFuture[struct{}](co)
	f.fetch(co, r).AddDoneCallback(func(fetched *httpclient.Response, err error) {
		show(w, fetched, err)
		finished.SetResult(struct{}{})
	})
	_, err := finished.Await(co) // returning ends the response
	return err
}

func show(w *web.Response, fetched *httpclient.Response, err error) {
	switch {
	case errors.Is(err, eventloop.ErrTimeout):
		http.Error(w, "timed out", http.StatusGatewayTimeout)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadGateway)
	default:
		fmt.Fprintf(w, "fetched %d %q\n", fetched.Status, fetched.Body)
	}
}
