package fetch

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

// smallBody is the largest body that is always gathered before any of it is written.
const smallBody = 64 << 10

type signal = eventloop.Future[struct{}]

// A reply is the answer to one line, from its request until the client has been sent all of it.
type reply struct {
	session *session
	next    *reply
	state   replyState
	line    []byte // for repeating the request

	fetch      *eventloop.Future[*httpclient.Response] // nil unless a request is in flight
	began      time.Time
	early      bool    // the request was sent before the reply was the oldest
	overlapped bool    // another of the client's requests was in flight with it
	retried    bool    // it failed when overlapped, and is repeated alone
	resume     *signal // lets a streamed body go on

	status   int
	length   int64
	body     []byte
	written  int   // of body; -1 before the frame's head
	reserved int64 // of the memory for bodies that are not small
	spool    *spool
	err      error

	callbacks callbacks
}

// callbacks are a reply's method values, allocated once.
type callbacks struct {
	onBody    func(*httpclient.Response, []byte) *signal
	onTimeout func(time.Duration) time.Duration
	onDone    func(*httpclient.Response, error)
}

type replyState uint8

const (
	gathering replyState = iota // its body is being stored, and nothing has been written
	postponed                   // its request will be repeated when it is the oldest
	starting                    // its body is paused until the part that was stored has been written
	streaming                   // its body goes to the client as it comes
	complete                    // all of its body has arrived
	failed                      // only a reset can tell the client
)

// BenchmarkSmallReplies shows that reusing replies pays.
var spareReplies sync.Pool

func newReply(s *session, line []byte) *reply {
	r, ok := spareReplies.Get().(*reply)
	if !ok {
		r = new(reply)
		r.callbacks = callbacks{r.receive, r.extraTime, r.finish}
	}
	r.session, r.line, r.written = s, append(r.line, line...), -1
	return r
}

func (r *reply) recycle() {
	r.release()
	if cap(r.body)+cap(r.line) <= 2*smallBody {
		*r = reply{line: r.line[:0], body: r.body[:0], callbacks: r.callbacks}
		spareReplies.Put(r)
	}
}

// release frees the reply's share of memory and disk.
func (r *reply) release() {
	if r.reserved > 0 {
		r.session.handler.storage.reservedMemory.Add(-r.reserved)
		r.reserved, r.body = 0, nil
	}
	if r.spool != nil {
		r.spool.close()
		r.spool = nil
	}
}

func (r *reply) start(line layer4.Line) error {
	s := r.session
	if line.TooLong {
		return errLineTooLong
	}
	request, err := s.caller.Request(&s.conn.Client, line.Text)
	if err != nil {
		return err
	}
	r.began, r.early, r.overlapped = time.Now(), r != s.oldest, s.inFlight > 0
	s.inFlight++
	s.lastStarted = r
	request.OnBody, request.OnTimeout = r.callbacks.onBody, r.callbacks.onTimeout
	r.fetch = s.caller.Fetch(s.conn, request)
	r.fetch.AddDoneCallback(r.callbacks.onDone)
	return nil
}

// receive takes a piece of the body. Only the oldest reply waits for the client: a later
// one could wait for so long that the service gives up, or hold the service's only worker.
func (r *reply) receive(response *httpclient.Response, piece []byte) (wait *signal) {
	s := r.session
	size := max(response.ContentLength, int64(len(r.body)+len(piece)))
	switch err := s.check(response); {
	case err != nil:
		r.status = response.Status
		r.fetch.SetError(err)
	case r.state == streaming:
		s.conn.Write(piece)
		if s.conn.Congested() {
			return s.conn.Drain()
		}
	case r.spool != nil:
		return r.spool.write(piece)
	case size <= smallBody:
		r.body = append(r.body, piece...)
	case r == s.oldest && (response.ContentLength >= 0 || !s.handler.framed):
		return r.startStreaming(response, piece)
	case r.reserve(size):
		r.body = append(r.body, piece...)
	case r != s.oldest && s.handler.repeatable:
		r.fetch.SetError(errPostponed)
	default:
		body := r.body
		r.release()
		r.body, r.spool = nil, s.newSpool()
		return r.spool.write(body, piece)
	}
	return nil
}

func (r *reply) startStreaming(response *httpclient.Response, piece []byte) *signal {
	r.status, r.length = response.Status, response.ContentLength
	if r.writeBody() {
		r.state = streaming
		r.release()
		return r.receive(response, piece)
	}
	r.state, r.body, r.resume = starting, append(r.body, piece...), eventloop.NewFuture[struct{}](r.fetch)
	r.session.advance()
	return r.resume
}

// finish runs when the request is over, however it ended.
func (r *reply) finish(response *httpclient.Response, err error) {
	s := r.session
	r.fetch, r.overlapped = nil, r.overlapped || s.lastStarted != r
	s.inFlight--
	if s.inFlight == 0 {
		s.lastStarted = nil
	}
	if err == nil {
		r.status, err = response.Status, s.check(response)
	}
	if r.shouldRepeat(err) {
		r.postpone()
		s.advance()
		return
	}

	s.handler.service.Report(&s.conn.Client, r.began, err)
	r.noteOutcome(err)
	switch {
	case err != nil:
		r.fail(err)
	case r.spool != nil:
		r.state, r.length = complete, r.spool.size
	case r.state == gathering:
		r.state, r.length = complete, int64(len(r.body))
	default:
		r.state = complete
	}
	s.advance()
}

// check refuses a response that could not be told from a good one without a frame.
func (s *session) check(response *httpclient.Response) error {
	if s.handler.framed || response.Status/100 == 2 {
		return nil
	}
	return fmt.Errorf("%w: its status is %d", httpservice.ErrUnwanted, response.Status)
}

func (r *reply) fail(err error) {
	r.release()
	if r.written >= 0 || !r.session.handler.framed {
		r.state, r.err = failed, err
		return
	}
	f := failureOf(err)
	r.state, r.status, r.length, r.body = complete, f.status, int64(len(f.reason)), append(r.body[:0], f.reason...)
}

// write sends what it can of the oldest reply, and reports whether that was the last of it.
func (r *reply) write() (done bool) {
	s := r.session
	switch r.state {
	case postponed:
		if !r.retried || s.inFlight == 0 {
			s.start(r, layer4.Line{Text: r.line})
		}
	case starting:
		if r.writeBody() {
			r.state = streaming
			r.release()
			r.resume.SetResult(struct{}{})
		}
	case complete:
		done = r.writeBody() && (r.spool == nil || r.writeSpool())
		if done && s.handler.framed {
			s.conn.WriteString("\n")
		}
	case failed:
		s.conn.Abort(failureOf(r.err).cause, r.err)
	case gathering, streaming:
	}
	return done
}

// writeBody writes the frame's head and the body that is in memory, and reports whether the client took it all.
func (r *reply) writeBody() bool {
	conn := r.session.conn
	if r.written < 0 && r.session.handler.framed {
		head := append(strconv.AppendInt(r.line[:0], int64(r.status), 10), ' ') // the line is no longer needed
		r.line = append(strconv.AppendInt(head, r.length, 10), '\n')
		conn.Write(r.line)
	}
	r.written = max(r.written, 0)
	for r.written < len(r.body) {
		if conn.Congested() {
			return false
		}
		piece := r.body[r.written:min(r.written+smallBody, len(r.body))]
		conn.Write(piece)
		r.written += len(piece)
	}
	return true
}

// writeSpool starts to copy the spool's next block to the client, or reports that there is none.
func (r *reply) writeSpool() (done bool) {
	return r.spool.readNext(func(block []byte, err error) {
		if err != nil {
			r.fail(err)
		}
		r.session.conn.Write(block)
		r.session.advance()
	})
}
