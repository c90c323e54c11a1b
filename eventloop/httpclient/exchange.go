package httpclient

import (
	"cmp"
	"container/list"
	"fmt"
	"math"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

// A Content-Length may be false, so memory is reserved in proportion to what has arrived.
const (
	firstReservation  = 1 << 20
	reservationGrowth = 16
)

// An exchange is one Fetch, from the queue through its redirects to the end of
// its body. Exchanges are reused with their buffers and timers, which
// BenchmarkSmallReplies in handlers/fetch shows to pay.
type exchange struct {
	job
	client   *Client
	onDone   func(struct{}, error) // release, bound once
	timer    *eventloop.Timer
	timerDue time.Duration
}

type job struct {
	result   *eventloop.Future[*Response]
	request  Request // with its defaults, and without its Header and Body
	message  message
	deadline time.Duration

	queued               *list.Element
	queuedAt, dequeuedAt time.Duration
	active               bool // counted towards MaxActive
	conn                 *conn
	paused               bool

	response *Response
	size     int64 // of the body so far
	received bool  // the connection has read all of it
	inflater *inflater
}

const never = time.Duration(math.MaxInt64)

func (x *exchange) begin(result *eventloop.Future[*Response], r *Request) error {
	x.result = result
	// A callback on the result itself would count as somebody looking at its error.
	eventloop.NewFuture[struct{}](result).AddDoneCallback(x.onDone)

	x.request = *r
	x.request.Header, x.request.Body = nil, nil
	x.request.Timeout = cmp.Or(r.Timeout, defaultTimeout)
	x.request.MaxBody = cmp.Or(r.MaxBody, defaultMaxBody)
	x.request.MaxRedirects = cmp.Or(r.MaxRedirects, defaultMaxRedirects)
	x.expireIn(min(x.request.Timeout, noTimeout))
	return x.message.compose(x.client, r)
}

func (x *exchange) start() {
	x.setActive(true)
	x.send()
}

func (x *exchange) send() {
	if k := x.client.takeIdle(x.message.site.Origin); k != nil {
		k.reuse(x)
	} else {
		x.client.dial(x)
	}
}

// release runs once the result is done, whatever ended it.
func (x *exchange) release(struct{}, error) {
	x.leaveQueue()
	if x.conn != nil {
		x.conn.abort()
	}
	if x.inflater != nil {
		x.inflater.stop()
	}
	x.setActive(false)
	x.client.recycle(x)
}

func (x *exchange) leaveQueue() {
	if x.queued != nil {
		x.client.queue.Remove(x.queued)
		x.queued, x.dequeuedAt = nil, clock.Now()
	}
}

func (x *exchange) timeQueued() time.Duration {
	if x.queued != nil {
		return clock.Now() - x.queuedAt
	}
	return x.dequeuedAt - x.queuedAt
}

func (x *exchange) setActive(active bool) {
	if active == x.active {
		return
	}
	x.active = active
	if active {
		x.client.active++
	} else {
		x.client.active--
		x.client.startQueued()
	}
}

func (x *exchange) expireIn(left time.Duration) {
	x.deadline = clock.Now() + left
	if x.timer == nil || x.timerDue > x.deadline {
		x.timer.Cancel()
		x.timer, x.timerDue = eventloop.CallLater(x.result.Loop(), left, x.checkDeadline), x.deadline
	}
}

func (x *exchange) checkDeadline() {
	x.timer = nil
	if x.result == nil || x.deadline == never {
		return
	}
	left := x.deadline - clock.Now()
	if left <= 0 && x.request.OnTimeout != nil {
		left = min(x.request.OnTimeout(x.timeQueued()), noTimeout)
	}
	if left > 0 {
		x.expireIn(left)
		return
	}
	x.result.SetError(fmt.Errorf("still %s after %v: %w", x.activity(), x.request.Timeout, eventloop.ErrTimeout))
}

func (x *exchange) activity() string {
	switch {
	case x.queued != nil:
		return "queued behind other requests"
	case x.response != nil:
		return "reading the body"
	case x.conn != nil && x.conn.stream == nil:
		return "connecting"
	}
	return "waiting for the response"
}

func (x *exchange) beginResponse(h *head) error {
	if x.request.OnStatus != nil {
		x.request.OnStatus(h.status)
	}
	if h.length > x.request.MaxBody {
		return x.tooLarge()
	}
	x.response = &Response{Status: h.status, Header: h.header, ContentLength: h.length, URL: x.message.url}
	switch {
	case x.request.Gzip && h.length != 0 && isGzip(h.header.Get("Content-Encoding")):
		x.response.ContentLength = -1
		x.inflater = newInflater(x)
	case x.request.OnBody == nil && h.length > 0:
		x.response.Body = make([]byte, 0, min(h.length, firstReservation))
	}
	return nil
}

func (x *exchange) tooLarge() error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrBodyTooLarge, x.request.MaxBody)
}

// receive takes a piece of the body as it was sent.
func (x *exchange) receive(piece []byte) {
	if x.inflater != nil {
		x.inflater.feed(piece)
	} else if wait := x.deliver(piece); wait != nil {
		x.pause()
		x.await(wait, x.resume)
	}
}

// deliver gives the caller a piece of the body, and returns what to wait for before the next, if anything.
func (x *exchange) deliver(piece []byte) *eventloop.Future[struct{}] {
	x.size += int64(len(piece))
	switch {
	case x.size > x.request.MaxBody:
		x.result.SetError(x.tooLarge())
	case x.request.OnBody != nil:
		return x.request.OnBody(x.response, piece)
	case x.size > int64(cap(x.response.Body)) && x.response.ContentLength > 0:
		// The small steps of append would copy a large body several times, on the loop.
		room := min(x.response.ContentLength, reservationGrowth*x.size)
		x.response.Body = append(append(make([]byte, 0, room), x.response.Body...), piece...)
	default:
		x.response.Body = append(x.response.Body, piece...)
	}
	return nil
}

func (x *exchange) endBody() {
	x.received = true
	if !x.paused {
		x.resume()
	}
}

// await exempts the exchange from its timeout and from MaxActive until wait is done.
func (x *exchange) await(wait *eventloop.Future[struct{}], resume func()) {
	result, left := x.result, x.deadline-clock.Now()
	x.deadline = never
	x.setActive(false)
	wait.AddDoneCallback(func(_ struct{}, err error) {
		switch {
		case result.Done(): // x may have been reused
		case err != nil:
			result.SetError(err)
		default:
			x.setActive(true)
			x.expireIn(left)
			resume()
		}
	})
}

func (x *exchange) pause() {
	x.paused = true
	x.conn.stream.Pause()
}

// resume continues the body once the caller has taken all that has arrived.
func (x *exchange) resume() {
	x.paused = false
	switch {
	case !x.received:
		x.conn.stream.Resume()
	case x.inflater != nil:
		x.inflater.end()
	default:
		x.result.SetResult(x.response)
	}
}
