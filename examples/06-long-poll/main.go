// A long poll: requests wait on a Future that another request resolves.
//
//	curl localhost:8888/wait &
//	curl localhost:8888/post -d message=hello
package main

import (
	"errors"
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

var patience = flag.Duration("patience", time.Minute, "how long a request waits for a message")

// A board needs no lock: all its requests are on one loop.
type board struct{ news *eventloop.Future[string] }

func routes(loop *eventloop.Loop) http.Handler {
	b := &board{news: eventloop.NewFuture[string](loop)}
	mux := http.NewServeMux()
	mux.Handle("GET /wait", web.NewHandler(b.wait, loop))
	mux.Handle("POST /post", web.NewHandler(b.post, loop))
	return mux
}

func (b *board) wait(co *eventloop.Coroutine, w *web.Response, _ *http.Request) error {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "waiting")
	w.Flush()
	// Without the Shield, one client's timeout would cancel the news for all.
	message, err := eventloop.WithTimeout(co, *patience, eventloop.Shield(co, b.news)).Await(co)
	if errors.Is(err, eventloop.ErrTimeout) {
		fmt.Fprintln(w, "no news")
		return nil
	}
	fmt.Fprintf(w, "%q\n", message)
	return err
}

func (b *board) post(co *eventloop.Coroutine, w *web.Response, r *http.Request) error {
	message := r.FormValue("message")
	if message == "" {
		http.Error(w, "send a form with a message, as in: curl -d message=hello", http.StatusBadRequest)
		return nil
	}
	b.news.SetResult(message)
	b.news = eventloop.NewFuture[string](co.Loop())
	fmt.Fprintln(w, "posted")
	return nil
}
