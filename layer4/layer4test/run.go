package layer4test

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Result is what came of one connection.
type Result struct {
	// Output is all that the client received.
	Output string

	// Passed says that the routes passed the connection on, or that none matched.
	// Rest is the input that a further handler then got, and echoed.
	Passed bool
	Rest   string

	// Cause and Err say why the connection closed.
	Cause eventloop.Cause
	Err   error

	rest   []byte
	client *layer4.Client
}

func (r Result) String() string {
	return fmt.Sprintf("{output %q, passed %v with %q, cause %v, error %v}", r.Output, r.Passed, r.Rest, r.Cause, r.Err)
}

// Expand fills in the client's placeholders, such as {l4.tls.server_name}.
func (r Result) Expand(text string) (string, error) {
	template, err := layer4.CompileTemplate(text)
	if err != nil {
		return "", err
	}
	return template.Expand(r.client)
}

// Run sends each piece once the last has been read, ends the input, and waits for the connection to close.
func (s *Server) Run(pieces ...string) Result {
	s.t.Helper()
	id, loop := s.nextClient()
	return onLoop(s, loop, func(co *eventloop.Coroutine) (result Result, err error) {
		client, conn := s.connect(co, id, &result)
		output := &collector{}
		client.SetReceiver(output)
		ends := []*eventloop.Future[struct{}]{whenClosed(co, client), whenClosed(co, conn.Stream)}

		sent := int64(0)
		for _, piece := range pieces {
			client.WriteString(piece)
			sent += int64(len(piece))
			for turns := 0; conn.BytesIn() < sent && !conn.Closed(); turns++ {
				_, _ = eventloop.Sleep(co, time.Duration(turns/100)*time.Microsecond).Await(co) // a handler that pauses may take long
			}
		}
		client.CloseWrite()
		output.finish(client)
		_, err = eventloop.All(co, ends...).Await(co)

		result.Output, result.Rest, result.client = string(output.received), string(result.rest), &conn.Client
		result.Cause, result.Err = conn.Cause()
		return result, err
	})
}

func whenClosed(owner eventloop.Owner, s *eventloop.Stream) *eventloop.Future[struct{}] {
	closed := eventloop.NewFuture[struct{}](owner)
	s.OnClose(func(eventloop.Cause, error) { closed.SetResult(struct{}{}) })
	return closed
}

// A collector keeps a client's input, and closes it once both directions have ended.
type collector struct {
	received []byte
	ended    int
}

func (c *collector) OnData(_ *eventloop.Stream, in []byte) int {
	c.received = append(c.received, in...)
	return len(in)
}

func (c *collector) OnEOF(s *eventloop.Stream, _ []byte) { c.finish(s) }

func (c *collector) finish(s *eventloop.Stream) {
	c.ended++
	if c.ended == 2 {
		s.Close()
	}
}

// RunEveryCut is Run with input whole, then a byte at a time, then cut in two at each place. The
// test fails unless the Output, Passed, Rest and Cause are always the same. Input
// of over 256 bytes is cut at 256 places, evenly spread.
func (s *Server) RunEveryCut(input string) Result {
	s.t.Helper()
	whole := s.Run(input)
	for pieces := range cuts(input) {
		if cut := s.Run(pieces...); cut.Output != whole.Output || cut.Passed != whole.Passed || cut.Rest != whole.Rest || cut.Cause != whole.Cause {
			s.t.Errorf("the result depends on how the input is cut:\nwhole, it is %.500v\nas %.100q, it is %.500v", whole, pieces, cut)
			break
		}
	}
	return whole
}

func cuts(input string) iter.Seq[[]string] {
	const places = 256
	step := max(1, (len(input)+places-1)/places)
	return func(yield func([]string) bool) {
		var small []string
		for piece := range slices.Chunk([]byte(input), step) {
			small = append(small, string(piece))
		}
		for at, more := step, yield(small); more && at < len(input); at += step {
			more = yield([]string{input[:at], input[at:]})
		}
	}
}
