package httpservice

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// retiredIdleTimeout is long enough for a busy connection of an old config to reuse its upstream ones.
const retiredIdleTimeout = time.Second

// ErrUnusable says that a placeholder's value cannot be put in its place.
var ErrUnusable = errors.New("no request can be made")

// A Service is a compiled request, and the clients that send it. All loops share it.
type Service struct {
	*reporter
	name      string
	request   httpclient.Request
	url, body template
	varying   []varyingField

	options httpclient.Options
	callers layer4.PerLoop[*Caller]
	retired atomic.Bool
}

// A varyingField is a header with placeholders.
type varyingField struct {
	index int
	value template
}

// Name returns the host and port of the URL. Unlike the rest of it, they are no secret.
func (s *Service) Name() string { return s.name }

// UsesLine reports whether {l4.line} is anywhere in the request.
func (s *Service) UsesLine() bool {
	return s.url.usesLine() || s.body.usesLine() ||
		slices.ContainsFunc(s.varying, func(field varyingField) bool { return field.value.usesLine() })
}

// Retire closes the idle connections to the service, so that they do not pile up
// over reloads. The Service goes on working. It may be called on a nil one.
func (s *Service) Retire() {
	if s == nil {
		return
	}
	s.retired.Store(true)
	s.callers.Each(func(c *Caller) {
		c.SetIdleTimeout(0)
		c.SetIdleTimeout(retiredIdleTimeout)
	})
}

// A Caller is a Service's client on one loop.
type Caller struct {
	*httpclient.Client
	service *Service
	header  []httpclient.Field
	scratch []byte
}

// On returns the loop's Caller. Call it on that loop.
func (s *Service) On(loop *eventloop.Loop) *Caller { return s.callers.Get(loop, s.newCaller) }

func (s *Service) newCaller(loop *eventloop.Loop) *Caller {
	c := &Caller{Client: httpclient.New(loop, s.options), service: s, header: slices.Clone(s.request.Header)}
	if s.retired.Load() {
		c.SetIdleTimeout(retiredIdleTimeout)
	}
	return c
}

// Request fills in the request for a connection and a line, or fails with [ErrUnusable].
// A placeholder that has no value is empty. The Header and Body are valid until the next call.
func (c *Caller) Request(conn *layer4.Client, line []byte) (request httpclient.Request, err error) {
	s := c.service
	request = s.request
	c.scratch, err = s.url.expand(c.scratch[:0], conn, line)
	if err != nil {
		return request, err
	}
	request.URL = string(c.scratch)

	for _, field := range s.varying {
		c.scratch, err = field.value.expand(c.scratch[:0], conn, line)
		if err != nil {
			return request, err
		}
		c.header[field.index].Value = string(c.scratch)
	}
	c.scratch, err = s.body.expand(c.scratch[:0], conn, line)
	request.Header, request.Body = c.header, c.scratch
	return request, err
}
