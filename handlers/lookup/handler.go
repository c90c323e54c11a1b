package lookup

import (
	"errors"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/handlers/httpservice"
	"github.com/caddy-ioloop/ioloop/layer4"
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

	c.Pause() // so that a client that resets is let go at once, even with input unread
	w.AddDoneCallback(func(a *answer, err error) {
		switch {
		case err == nil:
			a.apply(c)
		case errors.Is(err, eventloop.ErrCanceled):
			h.cache.leave(f, w)
		default:
			c.CloseWith(eventloop.CauseUpstreamUnavailable, fmt.Errorf("lookup: %w", err))
		}
	})
}

// fly makes a flight's request. The loop owns it, because the connection that started it may leave.
func (h *Handler) fly(f *flight, c *layer4.Conn, caller *httpservice.Caller, request httpclient.Request) {
	var head *httpclient.Response
	var body []byte
	request.OnBody = func(response *httpclient.Response, piece []byte) *eventloop.Future[struct{}] {
		if head = response; len(body)+len(piece) > maxAnswer {
			f.fetch.SetError(errAnswerTooLarge)
		} else {
			body = append(body, piece...)
		}
		return nil
	}

	began := time.Now()
	f.fetch = caller.Fetch(c.Loop(), request)
	f.fetch.AddDoneCallback(func(response *httpclient.Response, err error) {
		var a *answer
		switch {
		case err == nil:
			a, err = parseAnswer(response, body)
		case head != nil && refuses(head.Status): // whatever became of its body, a stale admission must not stand in
			a, err = parseAnswer(head, nil)
		}
		h.service.Report(c, began, err)
		h.cache.land(f, a, err)
	})
}
