package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/pgwire"
)

// A Dialer connects to a server, sends what must come first, and shakes hands. Loops may share one.
type Dialer struct {
	// Dialer connects. Its Permit judges each address that a name resolves to. Leave its TLS nil.
	eventloop.Dialer

	// Header, if set, returns what to send before anything else.
	Header func(*eventloop.Stream) []byte

	// Postgres has PostgreSQL's SSLRequest sent, and agreed to, before the handshake.
	Postgres bool

	// TLS, if set, is used for a handshake after the header. It needs a ServerName.
	TLS *tls.Config

	// TLSTimeout bounds the handshake, which starts once connected. Default: Timeout.
	TLSTimeout time.Duration
}

// Dial returns a stream that is ready for the application's bytes, and belongs to owner.
func (d Dialer) Dial(owner eventloop.Owner, network, address string) *eventloop.Future[*eventloop.Stream] {
	connected := d.Dialer.Dial(owner, network, address)
	if d.Header == nil && d.TLS == nil {
		return connected
	}
	p := &preparation{Future: eventloop.NewFuture[*eventloop.Stream](owner), dialer: d, address: address}
	connected.AddDoneCallback(p.connected)
	return p.Future
}

// DialFunc is Dial with a callback.
func (d Dialer) DialFunc(owner eventloop.Owner, network, address string, done func(*eventloop.Stream, error)) {
	d.Dial(owner, network, address).AddDoneCallback(done)
}

// A StepError is the failure of a step that comes after connecting.
type StepError struct {
	// Remote is the address that did connect.
	Remote netip.Addr

	step string
	err  error
}

func (e *StepError) Error() string { return e.step + ": " + e.err.Error() }
func (e *StepError) Unwrap() error { return e.err }

// A preparation is what follows connecting.
type preparation struct {
	*eventloop.Future[*eventloop.Stream]
	dialer   Dialer
	address  string
	stream   *eventloop.Stream
	deadline time.Time        // of the handshake
	timeout  *eventloop.Timer // while PostgreSQL's answer is awaited
}

func (p *preparation) connected(s *eventloop.Stream, err error) {
	d := &p.dialer
	switch p.stream = s; {
	case err != nil:
		p.SetError(err)
		return
	case p.Done():
		s.Abort(eventloop.CauseUpstreamCut, eventloop.ErrCanceled)
		return
	case d.Header != nil:
		s.Write(d.Header(s))
	}
	limit := cmp.Or(d.TLSTimeout, d.Timeout, defaultTimeout)
	switch p.deadline = time.Now().Add(limit); {
	case d.TLS == nil:
		p.SetResult(s)
	case d.Postgres:
		s.WriteString(pgwire.SSLRequest)
		s.SetReceiver(p)
		s.OnClose(func(_ eventloop.Cause, err error) { p.fail(cmp.Or(err, io.ErrUnexpectedEOF)) })
		p.timeout = eventloop.CallLater(p, limit, func() {
			p.fail(fmt.Errorf("no answer to the SSLRequest within %v: %w", limit, os.ErrDeadlineExceeded))
		})
	default:
		p.shakeHands(limit)
	}
}

// OnData reads PostgreSQL's answer. Bytes behind it are not encrypted, so anyone on the path may have sent them.
func (p *preparation) OnData(_ *eventloop.Stream, in []byte) int {
	switch p.timeout.Cancel(); string(in) {
	case "S":
		p.stream.SetReceiver(nil)
		eventloop.CallSoon(p, func() { p.shakeHands(max(time.Until(p.deadline), 1)) })
	case "N":
		p.fail(errors.New("this PostgreSQL does not offer TLS; set ssl = on there, or remove postgres_tls and the tls options"))
	default:
		p.fail(fmt.Errorf("the answer to PostgreSQL's SSLRequest is %.100q", in))
	}
	return len(in)
}

// OnEOF implements eventloop.Receiver.
func (p *preparation) OnEOF(*eventloop.Stream, []byte) {
	p.fail(errors.New("the server closed without an answer to PostgreSQL's SSLRequest"))
}

func (p *preparation) shakeHands(limit time.Duration) {
	p.stream.ConnectTLS(context.Background(), p.dialer.TLS, limit).AddDoneCallback(func(_ *eventloop.Stream, err error) {
		if err != nil {
			p.fail(err)
		}
		p.SetResult(p.stream)
	})
}

func (p *preparation) fail(err error) {
	if !p.Done() {
		p.SetError(&StepError{p.stream.RemoteAddr().Addr(), "TLS with " + p.address, err})
		p.stream.Abort(eventloop.CauseTLSError, err)
	}
}
