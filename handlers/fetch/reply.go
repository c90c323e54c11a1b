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

// wholeSize is the largest body that is gathered before any of it is written.
const wholeSize = 64 << 10

type signal = eventloop.Future[struct{}]

// A reply is the answer to one line, from its request until the client has been sent all of it.
type reply struct {
	session *session
	next    *reply
	state   replyState
	began   time.Time
	fetch   *eventloop.Future[*httpclient.Response]
	turn    *signal // what a large body waits for

	status int
	length int64
	body   []byte
	spool  spool // the rest of a large body whose length must be counted
	err    error

	// Method values, allocated once.
	onBody func(*httpclient.Response, []byte) *signal
	onDone func(*httpclient.Response, error)
}

type replyState uint8

const (
	gathering replyState = iota // its request is under way, and nothing has been written
	waiting                     // its body is large, and paused until the replies before it have been written
	streaming                   // its body goes to the client as it comes
	whole                       // its request is over, and nothing has been written
	ending                      // all but its spool and its frame's end have been written
	failed                      // only a reset can tell the client
)

// BenchmarkSmallReplies shows that reusing replies pays.
var spareReplies sync.Pool

func newReply(s *session) *reply {
	r, ok := spareReplies.Get().(*reply)
	if !ok {
		r = new(reply)
		r.onBody, r.onDone = r.receive, r.finish
	}
	r.session = s
	return r
}

func (r *reply) recycle() {
	if cap(r.body) <= 2*wholeSize {
		*r = reply{body: r.body[:0], onBody: r.onBody, onDone: r.onDone}
		spareReplies.Put(r)
	}
}

func (r *reply) start(line layer4.Line) error {
	s := r.session
	if line.TooLong {
		return errLineTooLong
	}
	request, err := s.caller.Request(s.conn, line.Text)
	if err != nil {
		return err
	}
	request.OnBody, r.began = r.onBody, time.Now()
	r.fetch = s.caller.Fetch(s.conn, request)
	r.fetch.AddDoneCallback(r.onDone)
	return nil
}

// receive takes a piece of the body.
func (r *reply) receive(response *httpclient.Response, piece []byte) (wait *signal) {
	s := r.session
	switch err := s.check(response); {
	case err != nil:
		r.fetch.SetError(err)
	case r.state == streaming:
		if s.conn.Write(piece); s.conn.Congested() {
			return s.conn.Drain()
		}
	case r.spool.size == 0 && len(r.body)+len(piece) <= wholeSize:
		r.body = append(r.body, piece...)
	case s.handler.framed && response.ContentLength < 0:
		if s.releaseSpoolsOnClose(); !r.spool.add(piece) {
			r.fetch.SetError(errSpoolsFull)
		}
	default:
		r.status, r.length, r.body = response.Status, response.ContentLength, append(r.body, piece...)
		r.state, r.turn = waiting, eventloop.NewFuture[struct{}](r.fetch)
		s.advance()
		return r.turn
	}
	return nil
}

// finish runs when the request is over, however it ended.
func (r *reply) finish(response *httpclient.Response, err error) {
	s := r.session
	if err == nil {
		err = s.check(response)
	}
	s.handler.service.Report(s.conn, r.began, err)
	switch {
	case err != nil:
		r.fail(err)
	case r.state == streaming:
		r.state = ending
	default:
		r.state, r.status, r.length = whole, response.Status, int64(len(r.body))+r.spool.size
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
	r.spool.release()
	if r.state == streaming || !r.session.handler.framed {
		r.state, r.err = failed, err
		return
	}
	f := failureOf(err)
	r.state, r.status, r.length, r.body = whole, f.status, int64(len(f.reason)), append(r.body[:0], f.reason...)
}

// write sends what it can of the oldest reply, and reports whether that was the last of it.
func (r *reply) write() (done bool) {
	conn := r.session.conn
	switch r.state {
	case waiting:
		r.writeStart()
		r.state = streaming
		r.turn.SetResult(struct{}{})
	case whole:
		r.writeStart()
		r.state = ending
		fallthrough
	case ending:
		if done = r.spool.writeTo(conn.Stream); done && r.session.handler.framed {
			conn.WriteString("\n")
		}
	case failed:
		conn.Abort(failureOf(r.err).cause, r.err)
	case gathering, streaming:
	}
	return done
}

func (r *reply) writeStart() {
	conn := r.session.conn
	if r.session.handler.framed {
		// The body's spare capacity serves as scratch space for the head.
		size := len(r.body)
		both := append(strconv.AppendInt(r.body, int64(r.status), 10), ' ')
		both = append(strconv.AppendInt(both, r.length, 10), '\n')
		conn.Write(both[size:])
		r.body = both[:size]
	}
	conn.Write(r.body)
}
