// Package explain sends an imagined client through a config's real routes, in memory, and reports its way.
package explain

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/tracing"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/trace"
)

const (
	clientPort       = 50000
	handshakeTimeout = time.Minute // the server's comes first

	// A client has come to rest when nothing has happened for some ticks. Counting them allows for a busy machine.
	tick, restingTicks = 50 * time.Millisecond, 10
)

// A Client is what is imagined.
type Client struct {
	IP netip.Addr
	// ServerName or ALPN has it begin with a TLS or QUIC hello.
	ServerName string
	ALPN       []string
	// Send follows the TLS handshake, if there is one.
	Send string
}

func (c Client) tlsConfig() *tls.Config {
	if c.ServerName == "" && len(c.ALPN) == 0 {
		return nil
	}
	return &tls.Config{ServerName: c.ServerName, NextProtos: c.ALPN, InsecureSkipVerify: true} // the certificate is a throwaway
}

// A Result is safe for a terminal.
type Result struct {
	// Lines are those that a trace would have.
	Lines []string
	// Outcome says why there are no more.
	Outcome string
	// Route is the last whose handler the client reached, if any.
	Route string
}

// Run explains a client of an address, by Caddy's JSON config. It is the last thing
// that a process does: Caddy's log is silenced, and no file or socket can be opened afterwards.
func Run(config []byte, address string, client Client) (Result, error) {
	shared, servers, err := readConfig(config)
	if err != nil {
		return Result{}, err
	}
	at, err := choose(servers, address)
	if err != nil {
		return Result{}, err
	}
	loaded, silence, err := load(shared, at.server)
	if err != nil {
		return Result{}, err
	}
	v := &visit{place: at, imagined: client, router: &loaded.Router, name: cmp.Or(loaded.Name, strings.Join(at.listen, " ")), silence: silence}
	if at.datagrams {
		v.firstDatagrams, err = firstDatagrams(client)
		if err != nil {
			return Result{}, err
		}
	}
	loop, err := eventloop.New(eventloop.Options{Report: func(error) {}, Blocked: func(string) {}}) // a panic is in the close's cause
	if err != nil {
		return Result{}, err
	}
	if err := forbidDescriptors(); err != nil {
		return Result{}, err
	}
	return eventloop.RunSync(loop, v.run)
}

func firstDatagrams(c Client) ([][]byte, error) {
	config := c.tlsConfig()
	switch {
	case config == nil:
		return [][]byte{[]byte(c.Send)}, nil
	case c.Send != "":
		return nil, errors.New("no handler ends QUIC, so nothing can follow its hello; give either --sni or --send")
	}
	return quicHello(config)
}

// A visit is the imagined client's time on the server, and is that server's side of it.
type visit struct {
	place
	imagined       Client
	firstDatagrams [][]byte
	router         *layer4.Router
	name           string
	silence        time.Duration

	socket  socket
	client  *layer4.Client
	session layer4.Session
	trace   trace.Trace

	result  Result
	last    trace.Event // of a matcher or a handler
	resting int         // ticks since the last event
}

// A socket is a stream or a flow.
type socket interface {
	layer4.Socket
	OnClose(func(eventloop.Cause, error))
	Closed() bool
	BytesIn() int64
	BytesOut() int64
}

func (v *visit) run(co *eventloop.Coroutine) (Result, error) {
	var remote netip.AddrPort
	if v.local.IsValid() {
		remote = netip.AddrPortFrom(v.imagined.IP, clientPort)
	}
	if v.datagrams {
		v.openSession(co.Loop(), remote)
	} else {
		v.connect(co.Loop(), remote)
	}
	for v.result.Outcome == "" {
		_, _ = eventloop.Sleep(co, tick).Await(co) // it has no error to give
		v.resting++
		if v.hasComeToRest() {
			v.stop(v.whyAtRest())
		}
	}
	return v.result, nil
}

func (v *visit) connect(loop *eventloop.Loop, remote netip.AddrPort) {
	near, far := eventloop.Pair(loop)
	conn := layer4.Host{}.MakeConn(far, 1, v)
	v.socket = far
	if remote.IsValid() {
		conn.SetAddrs(remote, v.local)
	}
	v.follow(&conn.Client)
	eventloop.CallSoon(far, func() { v.router.Handle(&conn) })

	speak := func() {
		near.SetReceiver(discard{})
		near.WriteString(v.imagined.Send)
	}
	config := v.imagined.tlsConfig()
	if config == nil {
		speak()
		return
	}
	near.ConnectTLS(context.Background(), config, handshakeTimeout).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err == nil {
			speak()
		}
	})
}

type discard struct{}

func (discard) OnData(_ *eventloop.Stream, in []byte) int { return len(in) }
func (discard) OnEOF(*eventloop.Stream, []byte)           {}

func (v *visit) openSession(loop *eventloop.Loop, remote netip.AddrPort) {
	eventloop.CallSoon(loop, func() {
		loop.Host().FlowInMemory(remote, v.local, v.firstDatagrams, func(flow *eventloop.Flow) {
			v.session, v.socket = layer4.Host{}.MakeSession(flow, 1, sessionVisit{v}), flow
			v.follow(&v.session.Client)
			v.router.HandleSession(&v.session)
		})
	})
}

func (v *visit) follow(c *layer4.Client) {
	v.client = c
	v.trace = trace.Trace{Local: v.local, Imagined: true, Observe: tracing.Follow(c, v.name, v.note)}
	c.SetValue(trace.Key{}, &v.trace)
	v.socket.OnClose(func(cause eventloop.Cause, err error) {
		v.trace.Observe(tracing.Closed(cause, err, v.socket.BytesIn(), v.socket.BytesOut()))
		v.stop(v.whyClosed(cause))
	})
}

func (v *visit) note(line tracing.Line) {
	if v.result.Outcome != "" {
		return
	}
	v.result.Lines, v.resting = append(v.result.Lines, line.String()), 0
	if line.Kind == trace.Waiting || line.Kind == trace.Handled {
		v.last = line.Event
	}
}

func (v *visit) stop(outcome string) {
	if v.result.Outcome == "" {
		v.result.Outcome, v.result.Route = outcome, v.trace.Route
	}
}

func (v *visit) hasComeToRest() bool {
	patience := restingTicks
	stream, isStream := v.socket.(*eventloop.Stream)
	switch {
	case v.last.Kind == trace.Waiting && isStream && stream.Loop().Host().Filtered(stream):
		return false // a filter may hold input back, and matching_timeout ends the wait
	case v.last.Kind == trace.Waiting:
		patience += int(v.silence / tick)
	case v.last.Text == "tls" && v.imagined.tlsConfig() != nil:
		return false // the handshake ends by itself
	}
	return v.resting > patience
}

const flagsAdvice = "--sni gives a hello, and --send other bytes."

func (v *visit) whyAtRest() string {
	if v.last.Kind == trace.Waiting {
		return fmt.Sprintf("Stopped at the route %s, whose matcher %s needs more input. %s", v.last.Route, v.last.Text, flagsAdvice)
	}
	return fmt.Sprintf("Stopped at the handler %s, which has not passed the client on. "+
		"It keeps the client, asks another machine, or needs more input. %s", v.last.Text, flagsAdvice)
}

func (v *visit) whyClosed(cause eventloop.Cause) string {
	switch cause {
	case layer4.CauseMatchingTimeout:
		return v.whyAtRest()
	case layer4.CauseBadInput, eventloop.CauseTLSError, eventloop.CauseHandshakeTimeout:
		return fmt.Sprintf("Stopped at the handler %s, which needs something other than the flags gave. It closes a client like this one.", v.last.Text)
	}
	return "The client is closed."
}
