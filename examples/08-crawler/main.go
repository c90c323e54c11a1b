// A crawler of a local site. It parses some pages while it fetches others, three at most.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	site := httptest.NewServer(http.HandlerFunc(servePage))
	defer site.Close()

	pages, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) (int, error) { return crawl(co, site.URL) })
	if err != nil {
		panic(err)
	}
	fmt.Println("found", pages, "pages")
}

type crawler struct {
	client   *httpclient.Client
	site     string
	paths    eventloop.Queue[string]
	fetching *eventloop.Semaphore
	seen     map[string]bool
}

func crawl(co *eventloop.Coroutine, site string) (pages int, err error) {
	c := &crawler{
		client:   httpclient.New(co, httpclient.Options{}),
		site:     site,
		fetching: eventloop.NewSemaphore(3),
		seen:     map[string]bool{"/1": true},
	}
	c.paths.Put(co, "/1")

	// There are more workers than permits, so that parsing leaves no permit idle.
	ends := []*eventloop.Future[struct{}]{c.paths.Join(co)}
	for range 6 {
		ends = append(ends, eventloop.Go(co, c.work))
	}
	// The crawl is over when the queue is worked off or a worker fails. First cancels the rest.
	_, err = eventloop.First(co, ends...).Await(co)
	return len(c.seen), err
}

func (c *crawler) work(co *eventloop.Coroutine) (struct{}, error) {
	for {
		path, _ := c.paths.Get(co).Await(co) // Get fails only if it is cancelled, and so does Acquire
		page, err := c.fetch(co, path)
		if err != nil {
			return struct{}{}, err
		}
		links, err := eventloop.RunInExecutor(co, nil, func(context.Context) ([][]string, error) {
			return href.FindAllStringSubmatch(string(page.Body), -1), nil
		}).Await(co)
		if err != nil {
			return struct{}{}, err
		}
		for _, link := range links {
			if !c.seen[link[1]] {
				c.seen[link[1]] = true
				c.paths.Put(co, link[1])
			}
		}
		c.paths.TaskDone()
	}
}

func (c *crawler) fetch(co *eventloop.Coroutine, path string) (*httpclient.Response, error) {
	_, _ = c.fetching.Acquire(co).Await(co)
	defer c.fetching.Release()
	return c.client.Fetch(co, httpclient.Request{URL: c.site + path}).Await(co)
}

var href = regexp.MustCompile(`href="(/[^"]*)"`)

// servePage serves a tree of 31 pages, each of which also links to the first.
func servePage(w http.ResponseWriter, r *http.Request) {
	time.Sleep(10 * time.Millisecond)
	fmt.Fprint(w, `<a href="/1">home</a>`)
	if n, _ := strconv.Atoi(r.URL.Path[1:]); n < 16 {
		fmt.Fprintf(w, `<a href="/%d">left</a> <a href="/%d">right</a>`, 2*n, 2*n+1)
	}
}
