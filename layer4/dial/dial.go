package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Dialer connects to a server, and takes the steps that come before the application's bytes. Loops may share one.
type Dialer struct {
	// Dialer connects. Its Permit judges each address that a name resolves to. Leave its TLS nil.
	eventloop.Dialer

	// Via, if set, is connected to in the server's place, and asked to connect to it. Resolve is then not used.
	Via *Proxy

	// Header, if set, returns what the server is sent before anything else.
	Header func(*eventloop.Stream) []byte

	// TLS, if set, is used for a handshake after the header. It needs a ServerName.
	TLS *tls.Config

	// TLSTimeout bounds the handshake. Default: Timeout.
	TLSTimeout time.Duration

	opening opening

	// Whether the server has been told something of a client's by then.
	clientInHeader, clientInHello bool
}

// Dial returns a stream that is ready for the application's bytes, and belongs to owner.
// The owner's end stops it at once. Cancel lets the current step end or time out, and then closes the stream.
func (d Dialer) Dial(owner eventloop.Owner, network, address string) *eventloop.Future[*eventloop.Stream] {
	first := address
	if d.Via != nil {
		network, first, d.Resolve = "tcp", d.Via.address, d.Via.resolve
	}
	connected := d.Dialer.Dial(owner, network, first)
	if d.onlyConnects() {
		return connected
	}
	p := &preparation{Future: eventloop.NewFuture[*eventloop.Stream](owner), dialer: d, address: address}
	connected.AddDoneCallback(p.connected)
	return p.Future
}

// DialFunc is Dial with done as the Future's callback. For a plain connection it leaves no garbage.
func (d Dialer) DialFunc(owner eventloop.Owner, network, address string, done func(*eventloop.Stream, error)) {
	if d.onlyConnects() {
		d.Dialer.DialFunc(owner, network, address, done)
	} else {
		d.Dial(owner, network, address).AddDoneCallback(done)
	}
}

func (d *Dialer) onlyConnects() bool {
	return d.Via == nil && d.Header == nil && d.TLS == nil && d.opening.protocol == nil
}

// A StepError is the failure of a step that comes after connecting.
type StepError struct {
	// Remote is the server's address that did connect. It is zero behind a proxy.
	Remote netip.Addr

	err      error
	byClient bool
}

func (e *StepError) Error() string { return e.err.Error() }
func (e *StepError) Unwrap() error { return e.err }

// ClientMayHaveCaused reports whether a dial failed after the server had been told something of its client's:
// an address in the header, or a server name or an ALPN protocol in the handshake.
func ClientMayHaveCaused(err error) bool {
	failed, ok := errors.AsType[*StepError](err)
	return ok && failed.byClient
}

// RefusesCertificate reports whether a TLS server has sent one of the alerts about our certificate. With TLS 1.3 that comes after
// our side of the handshake has ended. Package tls tells an alert only by its text.
func RefusesCertificate(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error" && (strings.Contains(alert.Err.Error(), "certificate") || strings.Contains(alert.Err.Error(), "access denied"))
}

// A step is one of those that may follow connecting. They are in order.
type step uint8

const (
	askProxy step = iota
	sendHeader
	readClearGreeting
	askForOwnTLS
	shakeHands
	readGreeting
	askForClientsTLS
	finish
)

// A preparation takes the steps.
type preparation struct {
	*eventloop.Future[*eventloop.Stream]
	dialer   Dialer
	address  string
	stream   *eventloop.Stream
	step     step
	greeting []byte // for a client that has had none
}

func (p *preparation) connected(s *eventloop.Stream, err error) {
	if err != nil {
		p.SetError(err)
		return
	}
	p.stream = s
	p.advance()
}

// advance takes steps until one has to wait.
func (p *preparation) advance() {
	if p.Done() {
		p.stream.Abort(eventloop.CauseUpstreamCut, eventloop.ErrCanceled)
		return
	}
	for !p.begin() {
		p.step++
	}
}

// begin starts the current step if the dial has it, and reports whether there is no more to do now.
func (p *preparation) begin() bool {
	d, o := &p.dialer, &p.dialer.opening
	timeout := cmp.Or(d.Timeout, defaultTimeout)
	tlsTimeout := cmp.Or(d.TLSTimeout, timeout)
	switch {
	case p.step == askProxy && d.Via != nil:
		steps, err := d.Via.connect(p.address)
		if err != nil {
			p.fail(err)
			return true
		}
		return p.converse(steps, timeout)
	case p.step == sendHeader:
		d.Complete(p.stream)
	case p.step == readClearGreeting && o.request == forOurselves:
		return p.converse(o.clearGreeting(&p.greeting), o.greetingTimeout)
	case p.step == readGreeting && o.request != forOurselves && o.clientGreeted:
		return p.converse(o.protocol.Greeting, o.greetingTimeout)
	case p.step == askForOwnTLS && o.request == forOurselves, p.step == askForClientsTLS && o.request == forClient:
		return p.converse(o.protocol.Request, tlsTimeout)
	case p.step == shakeHands && d.TLS != nil:
		p.stream.ConnectTLS(context.Background(), d.TLS, tlsTimeout).AddDoneCallback(p.stepEnded)
		return true
	case p.step == finish:
		p.stream.Prepend(p.greeting)
		p.SetResult(p.stream)
		return true
	}
	return false
}

func (p *preparation) stepEnded(_ *eventloop.Stream, err error) {
	if err != nil {
		p.fail(err)
		return
	}
	p.step++
	p.advance()
}

func (p *preparation) fail(err error) {
	d, cause := &p.dialer, eventloop.CauseTLSError
	failed := &StepError{err: fmt.Errorf("TLS with %s: %w", p.address, err)}
	if d.Via == nil {
		failed.Remote = p.stream.RemoteAddr().Addr()
	}
	switch p.step {
	case askProxy:
		failed.err, cause = fmt.Errorf("%s via %s: %w", p.address, d.Via, err), eventloop.CauseUpstreamCut
	case readClearGreeting, readGreeting:
		failed.err, cause = fmt.Errorf("%s with %s: %w", d.opening.protocol.Name, p.address, err), eventloop.CauseUpstreamCut
	}
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err) // which no client's address can cause
	byHeader := p.step > sendHeader && d.clientInHeader && !distrusted
	byHello := p.step == shakeHands && d.clientInHello
	failed.byClient = byHeader || byHello
	p.SetError(failed)
	p.stream.Abort(cause, err)
}
