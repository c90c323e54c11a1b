// Package httpclient makes HTTP/1.1 and HTTPS requests on an event loop.
//
//	client := httpclient.New(loop, httpclient.Options{})
//	client.Fetch(loop, httpclient.Request{URL: "http://localhost:8080/"}).AddDoneCallback(
//		func(response *httpclient.Response, err error) {
//			if err == nil {
//				fmt.Println(response.Status, string(response.Body))
//			}
//		})
//
// A Client belongs to one loop, and keeps its connections alive between requests.
package httpclient

import (
	"cmp"
	"container/list"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	defaultMaxActive = 1024
	defaultMaxQueued = 10_000
)

// A fetch fails with one of these, with its dial's error, or with
// [eventloop.ErrTimeout] for a timeout. Test for them with [errors.Is].
var (
	ErrBadRequest   = errors.New("the request cannot be sent")
	ErrQueueFull    = errors.New("too many requests are waiting")
	ErrBadResponse  = errors.New("the response is malformed")
	ErrIncomplete   = errors.New("the connection ended before the response did")
	ErrBodyTooLarge = errors.New("the response's body is too large")
)

// Options configure a Client. The zero value is ready to use.
type Options struct {
	// MaxActive is how many requests may be under way at once, and how many idle
	// connections are kept. The default is 1,024.
	MaxActive int

	// MaxQueued is how many more requests may wait for their turn. Beyond that they
	// fail with [ErrQueueFull]. The default is 10,000.
	MaxQueued int

	// TLS is for https URLs. Its ServerName defaults to the URL's host.
	TLS *tls.Config

	// Dial, if set, opens every connection, and so takes the place of TLS: if
	// origin.Secure is set, the handshake is up to it. It must give owner to what
	// it starts, and needs no timeout of its own.
	Dial func(owner eventloop.Owner, origin Origin) *eventloop.Future[*eventloop.Stream]
}

// A Client makes requests. Use it only on its loop.
type Client struct {
	owner   eventloop.Owner
	options Options

	active int
	queue  list.List // of *exchange

	idle        []*conn     // the longest idle first
	spare       []*exchange // finished, and kept for their buffers and timers
	idleTimeout time.Duration
	sweeper     *eventloop.Timer
	shortage    *eventloop.Future[struct{}] // at which the idle connections are closed

	lastSite   *site
	persistent Origin // the last one that answered on a reused connection
}

// New returns a Client whose connections are closed when owner ends.
func New(owner eventloop.Owner, options Options) *Client {
	options.MaxActive = cmp.Or(max(options.MaxActive, 0), defaultMaxActive)
	options.MaxQueued = cmp.Or(max(options.MaxQueued, 0), defaultMaxQueued)
	if options.Dial == nil {
		options.Dial = dialWith(options.TLS)
	}
	return &Client{owner: owner, options: options, idleTimeout: defaultIdleTimeout}
}

// Fetch sends a request. Any status is a result, not an error. Cancelling the
// Future, or the end of its owner, abandons the request and closes its
// connection. Fetch keeps nothing of the request's Header and Body.
func (c *Client) Fetch(owner eventloop.Owner, request Request) *eventloop.Future[*Response] {
	result := eventloop.NewFuture[*Response](owner)
	if result.Done() {
		return result
	}
	if c.active >= c.options.MaxActive && c.queue.Len() >= c.options.MaxQueued {
		result.SetError(fmt.Errorf("%w: %d are under way and %d are queued", ErrQueueFull, c.active, c.queue.Len()))
		return result
	}

	x := c.newExchange()
	if err := x.begin(result, &request); err != nil {
		result.SetError(err)
	} else if c.active < c.options.MaxActive {
		x.start()
	} else {
		x.queued, x.queuedAt = c.queue.PushBack(x), clock.Now()
	}
	return result
}

// startQueued starts as many queued requests as there is room for.
func (c *Client) startQueued() {
	for c.active < c.options.MaxActive && c.queue.Len() > 0 {
		x := c.queue.Front().Value.(*exchange)
		x.leaveQueue()
		if !x.result.Done() {
			x.start()
		}
	}
}
