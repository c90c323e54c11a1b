package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/eventloop/httpclient"
)

const (
	// maxAnswer is how much of an answer is kept, for an expression to match.
	maxAnswer = 16 << 10
	// probeTime is how long a silent server must keep a probe's connection open.
	probeTime = 250 * time.Millisecond
	// hangUpTime is how long a server has to finish what it is saying, and to close its side.
	hangUpTime = time.Second
)

// ErrClosedEarly is the failure of an upstream that ends a connection in order, before its first byte.
var ErrClosedEarly = errors.New("it closed the connection before its first byte")

// A check asks one address once whether it works.
type check struct {
	*eventloop.Future[struct{}]
	sockets *eventloop.Future[struct{}] // owns the connection, which outlasts the result
	stream  *eventloop.Stream
	steps   []step // that are left
	answer  []byte
}

func newCheck(owner eventloop.Owner, steps []step) *check {
	c := &check{Future: eventloop.NewFuture[struct{}](owner), sockets: eventloop.NewFuture[struct{}](owner), steps: steps}
	c.AddDoneCallback(c.hangUp)
	return c
}

// hangUp ends our side and reads what is left, because closing on unread input would send the server a reset.
func (c *check) hangUp(struct{}, error) {
	if c.stream == nil || c.stream.Closed() {
		c.sockets.SetResult(struct{}{})
		return
	}
	c.stream.CloseWrite()
	c.stream.SetIdleTimeout(2 * hangUpTime)
	eventloop.CallLater(c.sockets, hangUpTime, func() { c.sockets.SetResult(struct{}{}) })
}

var anyByte = []step{{expect: regexp.MustCompile(`(?s).`)}}

// startProbe connects as a client would, and passes if it gets a byte or is not closed at once.
func startProbe(owner eventloop.Owner, e *entry, address netip.Addr) *check {
	if e.pool.datagrams {
		return e.checks.start(owner, e, address)
	}
	c := newCheck(owner, anyByte)
	e.ownDialer(address).Dial(c.sockets, e.target.network, e.target.address).AddDoneCallback(func(s *eventloop.Stream, err error) {
		c.converse(s, err)
		eventloop.CallLater(c, probeTime, func() { c.SetResult(struct{}{}) })
	})
	return c
}

func (a *ActiveChecks) start(owner eventloop.Owner, e *entry, address netip.Addr) *check {
	c, timeout := newCheck(owner, a.steps), time.Duration(a.Timeout)
	eventloop.CallLater(c, timeout, func() {
		if len(c.answer) > 0 && !c.matches() {
			c.mismatch()
		}
		c.SetError(fmt.Errorf("no answer within %v: %w", timeout, os.ErrDeadlineExceeded))
	})
	if a.overUDP {
		datagramCheck{c}.start(e, address)
		return c
	}

	dialer := e.ownDialer(address)
	if a.Port != 0 {
		dialer = e.resolving(e.plan.Bare(), address)
	}
	dialer.Timeout = timeout
	if a.TLS != nil {
		dialer.TLS, dialer.TLSTimeout = a.TLS.FixedClient(e.tlsHost), time.Duration(a.TLS.HandshakeTimeout)
	}
	connect := func(owner eventloop.Owner, _ httpclient.Origin) *eventloop.Future[*eventloop.Stream] {
		return dialer.Dial(owner, streamNetwork(e.target.network), a.address(e))
	}
	if a.URI == "" {
		connect(c.sockets, httpclient.Origin{}).AddDoneCallback(c.converse)
		return c
	}

	request := a.request(e)
	request.OnBody = func(_ *httpclient.Response, piece []byte) *eventloop.Future[struct{}] {
		c.keep(piece)
		return nil
	}
	client := httpclient.New(c.sockets, httpclient.Options{Dial: connect})
	client.Fetch(c, request).AddDoneCallback(func(response *httpclient.Response, err error) {
		client.SetIdleTimeout(0)
		c.judgeResponse(a, response, err)
	})
	return c
}

// address returns where e's checks go.
func (a *ActiveChecks) address(e *entry) string {
	if a.Port == 0 {
		return e.target.address
	}
	return net.JoinHostPort(e.target.host, strconv.Itoa(a.Port))
}

func (c *check) converse(s *eventloop.Stream, err error) {
	if err != nil {
		c.SetError(err)
		return
	}
	c.stream = s
	s.SetReceiver(c)
	s.OnClose(func(cause eventloop.Cause, err error) {
		c.SetError(cmp.Or(err, fmt.Errorf("the connection ended: %v", cause)))
		c.sockets.SetResult(struct{}{})
	})
	s.WriteString(c.steps[0].send)
	c.advance()
}

// advance takes the steps that the answer so far allows.
func (c *check) advance() {
	for {
		if expect := c.steps[0].expect; expect != nil {
			text := runePerByte(c.answer)
			match := expect.FindStringIndex(text)
			if match == nil {
				return
			}
			c.answer = c.answer[utf8.RuneCountInString(text[:match[1]]):]
		}
		if len(c.steps) == 1 {
			c.SetResult(struct{}{})
			return
		}
		c.steps = c.steps[1:]
		c.stream.WriteString(c.steps[0].send)
	}
}

// OnData implements eventloop.Receiver.
func (c *check) OnData(_ *eventloop.Stream, in []byte) int {
	for rest := in; len(rest) > 0 && !c.Done(); {
		rest = c.keep(rest)
		if c.advance(); len(c.answer) == maxAnswer {
			c.mismatch()
		}
	}
	return len(in)
}

// OnEOF implements eventloop.Receiver.
func (c *check) OnEOF(s *eventloop.Stream, _ []byte) {
	if c.steps[0].option == "" {
		c.SetError(ErrClosedEarly)
	}
	c.mismatch()
	s.Close()
}

// keep returns what there is no room for.
func (c *check) keep(piece []byte) []byte {
	n := min(len(piece), maxAnswer-len(c.answer))
	c.answer = append(c.answer, piece[:n]...)
	return piece[n:]
}

func (c *check) matches() bool {
	expect := c.steps[0].expect
	return expect == nil || expect.MatchString(runePerByte(c.answer))
}

func (c *check) mismatch() {
	c.SetError(fmt.Errorf("the answer %.100q does not match %s", c.answer, c.steps[0].option))
}

// request has a URL only for the path and the Host field: where and how to connect is up to dial.
func (a *ActiveChecks) request(e *entry) httpclient.Request {
	host := a.address(e)
	if e.target.network == "unix" {
		host = "localhost"
	}
	options := a.TLS
	if a.Port == 0 {
		options = e.TLS
	}
	if options != nil {
		if name, _ := options.FixedName(e.tlsHost); name != e.target.host {
			_, port, _ := net.SplitHostPort(host)
			host = net.JoinHostPort(name, cmp.Or(port, "443"))
		}
	}
	return httpclient.Request{URL: "http://" + host + a.path, Header: a.header, Timeout: time.Duration(a.Timeout), MaxRedirects: -1}
}

func (c *check) judgeResponse(a *ActiveChecks, response *httpclient.Response, err error) {
	switch {
	case err != nil:
		c.SetError(err)
	case response.Status != a.Status && response.Status/100 != a.Status:
		c.SetError(fmt.Errorf("GET %s answered with status %d", a.URI, response.Status))
	case !c.matches():
		c.mismatch()
	default:
		c.SetResult(struct{}{})
	}
}
