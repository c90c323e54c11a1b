package lookup

import (
	"errors"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) {
	caller := h.service.On(c.Loop())
	request, err := caller.Request(c, nil)
	if err != nil {
		c.CloseWith(eventloop.CauseBadInput, fmt.Errorf("lookup: %w", err))
		return
	}
	cached, f, w := h.cache.find(keyOf(&request), c)
	if cached != nil {
		cached.apply(c)
		return
	}
	if f.starter == w {
		h.fly(f, c, caller, request)
	}

	// The stream is not paused, which would drop the message of a client that has written and left.
	w.AddDoneCallback(func(a *answer, err error) {
		switch {
		case err == nil:
			a.apply(c)
		case errors.Is(err, eventloop.ErrCanceled):
			h.cache.leave(f, w)
		default:
			// A reset, since a clean end would tell a client that has only sent that its bytes arrived.
			c.Abort(eventloop.CauseUpstreamUnavailable, fmt.Errorf("lookup: %w", err))
		}
	})
}

// fly makes a flight's request. The loop owns it, because the connection that started it may leave.
func (h *Handler) fly(f *flight, c *layer4.Conn, caller *httpservice.Caller, request httpclient.Request) {
	status, began := 0, time.Now()
	request.OnStatus = func(received int) { status = received }
	f.fetch = caller.Fetch(c.Loop(), request)
	f.fetch.AddDoneCallback(func(response *httpclient.Response, err error) {
		var a *answer
		switch {
		case refuses(status): // whatever became of its body, a stale admission must not stand in
			a, err = &answer{refusal: fmt.Errorf("lookup: the service answered %d", status)}, nil
		case err == nil:
			a, err = parseAdmission(response.Status, response.Header.Get("Content-Type"), response.Body)
		}
		h.service.Report(c, began, err)
		h.cache.counts.noteOutcome(err)
		h.cache.land(f, a, err)
	})
}
