package upstream

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

// maxAnswer is how much of an answer is kept, for health_expect to match.
const maxAnswer = 16 << 10

// A check asks an upstream once whether it works. All that it opens ends with its Future.
type check struct {
	*eventloop.Future[struct{}]
	*ActiveChecks
	upstream *entry
	answer   []byte
}

func startCheck(owner eventloop.Owner, u *entry) *eventloop.Future[struct{}] {
	c := &check{Future: eventloop.NewFuture[struct{}](owner), ActiveChecks: u.pool.HealthChecks.Active, upstream: u}
	timeout := time.Duration(c.Timeout)
	eventloop.CallLater(c, timeout, func() {
		if len(c.answer) > 0 && !c.matches() {
			c.mismatch()
		}
		c.SetError(fmt.Errorf("no answer within %v: %w", timeout, os.ErrDeadlineExceeded))
	})
	if c.URI != "" {
		client := httpclient.New(c, httpclient.Options{Dial: c.dial})
		request := c.request(u)
		request.OnBody = func(_ *httpclient.Response, piece []byte) *eventloop.Future[struct{}] {
			c.keep(piece)
			return nil
		}
		client.Fetch(c, request).AddDoneCallback(c.judgeResponse)
	} else {
		c.dial(c, httpclient.Origin{}).AddDoneCallback(c.converse)
	}
	return c.Future
}

// address returns where u's checks go.
func (a *ActiveChecks) address(u *entry) string {
	if a.Port == 0 {
		return u.target.address
	}
	return net.JoinHostPort(u.target.host, strconv.Itoa(a.Port))
}

// dial connects as a client's connection would, unless it is to a health_port.
func (c *check) dial(owner eventloop.Owner, _ httpclient.Origin) *eventloop.Future[*eventloop.Stream] {
	u := c.upstream
	dialer := u.dialer
	dialer.Timeout = time.Duration(c.Timeout)
	if c.Port != 0 {
		dialer.TLS = nil
	} else if version := u.pool.proxyVersion; version != 0 {
		dialer.Header = func(s *eventloop.Stream) []byte { return checkHeader(version, s) }
	}
	dialer.Probe = true
	return dialer.Dial(owner, u.target.network, c.address(u))
}

func (c *check) converse(s *eventloop.Stream, err error) {
	if err != nil {
		c.SetError(err)
		return
	}
	s.WriteString(c.send)
	if c.expect == nil {
		c.SetResult(struct{}{})
		return
	}
	s.SetReceiver(c)
	s.OnClose(func(cause eventloop.Cause, err error) {
		c.SetError(cmp.Or(err, fmt.Errorf("the connection ended: %v", cause)))
	})
}

// OnData implements eventloop.Receiver.
func (c *check) OnData(_ *eventloop.Stream, in []byte) int {
	c.keep(in)
	if c.matches() {
		c.SetResult(struct{}{})
	} else if len(c.answer) == maxAnswer {
		c.mismatch()
	}
	return len(in)
}

// OnEOF implements eventloop.Receiver.
func (c *check) OnEOF(*eventloop.Stream, []byte) { c.mismatch() }

func (c *check) keep(piece []byte) {
	c.answer = append(c.answer, piece[:min(len(piece), maxAnswer-len(c.answer))]...)
}

func (c *check) matches() bool { return c.expect == nil || c.expect.MatchString(runePerByte(c.answer)) }

func (c *check) mismatch() {
	c.SetError(fmt.Errorf("the answer %.100q does not match health_expect", c.answer))
}

// request has a URL only for the path and the Host field: where and how to connect is up to dial.
func (a *ActiveChecks) request(u *entry) httpclient.Request {
	host := a.address(u)
	if u.target.network == "unix" {
		host = "localhost"
	}
	if u.dialer.TLS != nil && a.Port == 0 && u.dialer.TLS.ServerName != u.target.host {
		_, port, _ := net.SplitHostPort(host)
		host = net.JoinHostPort(u.dialer.TLS.ServerName, cmp.Or(port, "443"))
	}
	return httpclient.Request{URL: "http://" + host + a.path, Header: a.header, Timeout: time.Duration(a.Timeout), MaxRedirects: -1}
}

func (c *check) judgeResponse(response *httpclient.Response, err error) {
	switch {
	case err != nil:
		c.SetError(err)
	case response.Status != c.Status && response.Status/100 != c.Status:
		c.SetError(fmt.Errorf("GET %s answered with status %d", c.URI, response.Status))
	case !c.matches():
		c.mismatch()
	default:
		c.SetResult(struct{}{})
	}
}
