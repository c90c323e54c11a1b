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

// A client is a connection or a session.
type client struct {
	*layer4.Client
	routed interface {
		eventloop.Owner
		Next()
		CloseWith(eventloop.Cause, error)
	}
}

// Handle implements layer4.Handler.
func (h *Handler) Handle(c *layer4.Conn) { h.lookUp(client{&c.Client, c}) }

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) { h.lookUp(client{&s.Client, s}) }

func (h *Handler) lookUp(c client) {
	caller := h.service.On(c.Loop())
	request, err := caller.Request(c.Client, nil)
	if err != nil {
		c.routed.CloseWith(layer4.CauseBadInput, fmt.Errorf("lookup: %w", err))
		return
	}
	cached, pending, w := h.cache.find(keyOf(&request), c.routed)
	if cached != nil {
		cached.apply(c)
		return
	}
	if pending.starter == w {
		h.start(pending, c.Client, caller, request)
	}

	// The stream is not paused, which would drop the message of a client that has written and left.
	w.AddDoneCallback(func(a *answer, err error) {
		switch {
		case err == nil:
			a.apply(c)
		case errors.Is(err, eventloop.ErrCanceled):
			h.cache.leave(pending, w)
		default:
			c.fail(fmt.Errorf("lookup: %w", err))
		}
	})
}

// fail resets a connection, since a clean end would tell a client that has only sent that its bytes arrived.
func (c client) fail(err error) {
	if conn, ok := c.routed.(*layer4.Conn); ok {
		conn.Abort(layer4.CauseUpstreamUnavailable, err)
	} else {
		c.routed.CloseWith(layer4.CauseUpstreamUnavailable, err)
	}
}

// start makes a call's request. The loop owns it, because the connection that started it may leave.
func (h *Handler) start(pending *call, c *layer4.Client, caller *httpservice.Caller, request httpclient.Request) {
	status, began := 0, time.Now()
	request.OnStatus = func(received int) { status = received }
	pending.fetch = caller.Fetch(c.Loop(), request)
	pending.fetch.AddDoneCallback(func(response *httpclient.Response, err error) {
		var a *answer
		switch {
		case refuses(status): // even if its body failed, so that no stale admission is used
			a, err = &answer{refusal: fmt.Errorf("lookup: the service answered %d", status)}, nil
		case err == nil:
			a, err = parseAdmission(response.Status, response.Header.Get("Content-Type"), response.Body)
		}
		h.service.Report(c, began, err)
		h.cache.counts.recordResult(err)
		h.cache.complete(pending, a, err)
	})
}
