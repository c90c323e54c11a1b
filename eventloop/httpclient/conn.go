package httpclient

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/clock"
)

const (
	// noTimeout is for dials, which their request's timeout bounds.
	noTimeout = 100 * 365 * 24 * time.Hour
	// closeTimeout is how long a closed connection waits for a server that does not read.
	closeTimeout = 5 * time.Second
	// reuseDelay is how long a server may take to close a connection that it does not keep alive.
	reuseDelay = 100 * time.Millisecond
)

func dialWith(config *tls.Config) func(eventloop.Owner, Origin) *eventloop.Future[*eventloop.Stream] {
	config = config.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	config.NextProtos = []string{"http/1.1"}
	return func(owner eventloop.Owner, origin Origin) *eventloop.Future[*eventloop.Stream] {
		dialer := eventloop.Dialer{Timeout: noTimeout}
		if origin.Secure {
			dialer.TLS = config
		}
		return dialer.Dial(owner, "tcp", origin.Address)
	}
}

// A conn carries one exchange at a time, and reads its response.
type conn struct {
	client *Client
	origin Origin
	owner  *eventloop.Future[struct{}] // of the dial, then of the stream
	stream *eventloop.Stream

	exchange  *exchange // nil while the connection is idle, and once it is closed
	phase     phase
	heads     headScanner
	body      bodyScanner
	keepAlive bool
	reused    bool
	idleSince time.Duration
}

type phase uint8

const (
	awaitingReuse phase = iota // the request has not been sent
	awaitingResponse
	readingHead
	readingBody
)

func (c *Client) dial(x *exchange) {
	k := &conn{client: c, origin: x.message.site.Origin, exchange: x, owner: eventloop.NewFuture[struct{}](c.owner)}
	x.conn = k
	c.options.Dial(k.owner, k.origin).AddDoneCallback(k.dialled)
}

func (k *conn) dialled(stream *eventloop.Stream, err error) {
	k.stream = stream
	switch {
	case !k.hasRequest():
		k.abort()
	case err != nil:
		k.fail(err)
	default:
		stream.SetReceiver(k)
		stream.OnClose(k.closed)
		k.send(k.exchange)
	}
}

// reuse sends a request on an idle connection. Some servers close after each response without saying so.
// Until this one is known not to, a request that cannot be repeated waits for that close.
func (k *conn) reuse(x *exchange) {
	wait := time.Duration(0)
	if !x.message.idempotent() && k.origin != k.client.persistent {
		wait = k.idleSince + reuseDelay - clock.Now()
	}
	if wait <= 0 {
		k.send(x)
		return
	}
	k.exchange, x.conn, k.phase = x, k, awaitingReuse
	eventloop.CallLater(x.result, wait, func() {
		if k.exchange == x && !k.stream.Closed() {
			k.send(x)
		}
	})
}

func (k *conn) send(x *exchange) {
	k.exchange, x.conn = x, k
	k.phase, k.heads = awaitingResponse, headScanner{}
	k.stream.Write(x.message.wire)
}

func (k *conn) hasRequest() bool { return k.exchange != nil && !k.exchange.result.Done() }

// OnData reads a response. Bytes that nobody waits for end the connection, so that no later request gets them.
func (k *conn) OnData(_ *eventloop.Stream, in []byte) int {
	if !k.hasRequest() {
		k.client.removeIdle(k)
		k.abort()
		return len(in)
	}
	if k.phase == awaitingReuse {
		k.retry()
		return len(in)
	}
	x, rest := k.exchange, in
	for len(rest) > 0 && x.conn == k && k.hasRequest() && !x.paused {
		read := k.readHead
		if k.phase == readingBody {
			read = k.readBody
		}
		used, err := read(rest)
		if err != nil {
			k.fail(err)
		}
		if used == 0 {
			break
		}
		rest = rest[used:]
	}
	return len(in) - len(rest)
}

func (k *conn) readHead(in []byte) (int, error) {
	k.phase = readingHead
	size, err := k.heads.scan(in)
	if size == 0 {
		return 0, err
	}
	x := k.exchange
	h, err := parseHead(in[:size], x.message.method)
	switch {
	case err != nil:
		return 0, err
	case h.status == http.StatusSwitchingProtocols:
		return 0, badResponse("it switches to another protocol")
	case h.status < http.StatusOK:
		return size, nil
	case h.status == http.StatusRequestTimeout && k.mayRetry():
		k.retry() // some servers say this as they close an idle connection
		return len(in), nil
	}
	if k.reused {
		k.client.persistent = k.origin
	}
	k.phase, k.body, k.keepAlive = readingBody, newBodyScanner(&h), h.keepAlive && !x.message.closes

	if x.redirect(&h) {
		// Its body is of no use, and not worth waiting for.
		k.finish(h.length == int64(len(in)-size))
		x.send()
		return len(in), nil
	}
	if err := x.beginResponse(&h); err != nil {
		return 0, err
	}
	if k.body.state == bodyDone {
		k.finish(size == len(in))
		x.endBody()
	}
	return size, nil
}

func (k *conn) readBody(in []byte) (int, error) {
	piece, used, err := k.body.scan(in)
	if err != nil {
		return 0, err
	}
	x := k.exchange
	if len(piece) > 0 {
		x.receive(piece)
	}
	if k.body.state == bodyDone {
		k.finish(used == len(in))
		x.endBody()
	}
	return used, nil
}

// OnEOF ends a body that has no other framing. Any other response has been cut.
func (k *conn) OnEOF(stream *eventloop.Stream, _ []byte) {
	switch x := k.exchange; {
	case !k.hasRequest() || k.phase != readingBody || k.body.state != untilEOF:
		k.disconnected(errors.New("the server closed it"))
	case stream.MissingCloseNotify(): // RFC 9112, 9.8
		k.disconnected(errors.New("the body has no length, and TLS ended without close_notify"))
	default:
		k.finish(false)
		x.endBody()
	}
}

func (k *conn) closed(cause eventloop.Cause, err error) {
	if err == nil {
		err = errors.New(cause.String())
	}
	k.disconnected(err)
}

func (k *conn) disconnected(why error) {
	switch {
	case !k.hasRequest():
		k.client.removeIdle(k)
		k.close()
	case k.owner.Done(): // the client's owner has ended
		k.fail(eventloop.ErrCanceled)
	case k.phase == awaitingReuse, k.phase == awaitingResponse && k.mayRetry():
		k.retry()
	default:
		k.client.persistent = Origin{}
		k.fail(fmt.Errorf("%w: %w", ErrIncomplete, why))
	}
}

// mayRetry reports whether the server may have closed the connection before it saw a request that is safe to repeat.
func (k *conn) mayRetry() bool { return k.reused && k.exchange.message.idempotent() }

// retry uses a new connection, so it happens once at most.
func (k *conn) retry() {
	x := k.exchange
	k.abort()
	k.client.dial(x)
}

func (k *conn) fail(err error) {
	k.exchange.result.SetError(err)
	k.abort()
}

// finish pools or closes the connection. Clean means that no bytes followed the response.
func (k *conn) finish(clean bool) {
	if !clean || !k.keepAlive || k.stream.PeerClosed() || k.stream.Congested() {
		k.close()
		return
	}
	if k.exchange.paused {
		k.stream.Resume()
	}
	k.detach()
	k.reused = true
	k.client.putIdle(k)
}

func (k *conn) detach() {
	if k.exchange != nil {
		k.exchange.conn, k.exchange = nil, nil
	}
}

func (k *conn) close() {
	if !k.stream.Closed() {
		k.stream.SetIdleTimeout(closeTimeout)
		k.stream.Close()
	}
	k.detach()
	k.owner.Cancel()
}

// abort resets the connection at once, which tells the server to stop.
func (k *conn) abort() {
	if k.stream != nil {
		k.stream.Reset(eventloop.CauseUpstreamCut, nil)
	}
	k.detach()
	k.owner.Cancel()
}
