package fetch

import (
	"errors"
	"net/http"
	"os"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

var errLineTooLong = errors.New("a line is over max_line")

// A failure is all that a client learns of an error: a frame, or where none can be sent, a reset.
type failure struct {
	status int
	reason string
	cause  eventloop.Cause
}

func failureOf(err error) failure {
	switch {
	case errors.Is(err, errLineTooLong):
		return failure{http.StatusBadRequest, "line too long", eventloop.CauseTooLarge}
	case errors.Is(err, httpservice.ErrUnusable):
		return failure{http.StatusBadRequest, "bad line", layer4.CauseBadInput}
	case errors.Is(err, httpservice.ErrOverloaded):
		return failure{http.StatusServiceUnavailable, "overloaded", eventloop.CauseOverLimit}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failure{http.StatusGatewayTimeout, "timeout", layer4.CauseUpstreamUnavailable}
	case errors.Is(err, httpclient.ErrBodyTooLarge):
		return failure{http.StatusBadGateway, "body too large", eventloop.CauseTooLarge}
	case errors.Is(err, httpclient.ErrIncomplete):
		return failure{http.StatusBadGateway, "bad upstream", eventloop.CauseUpstreamCut}
	}
	return failure{http.StatusBadGateway, "bad upstream", layer4.CauseUpstreamUnavailable}
}
