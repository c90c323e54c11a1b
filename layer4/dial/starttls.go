package dial

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A mail server looks the client's address up in DNS before it greets, which can take far longer than a dial.
const defaultGreetingTimeout = 30 * time.Second

// A request says for whom a server is asked to begin TLS.
type request uint8

const (
	noRequest    request = iota
	forOurselves         // we then shake hands
	forClient            // whose handshake passes through
)

// An opening is what a dial says and reads in the application's own protocol.
type opening struct {
	protocol        *starttls.Protocol // nil for none
	greetingTimeout time.Duration
	request         request
	clientGreeted   bool // by a handler, so the server's greeting is not for it
}

// clearGreeting reads the greeting that comes before our own TLS, and keeps it for a client that has had none.
func (o *opening) clearGreeting(keep *[]byte) exchange.Exchange {
	if o.clientGreeted || o.protocol.Greeting.Done() {
		return o.protocol.Greeting
	}
	steps := slices.Clone(o.protocol.Greeting)
	read := steps[0].Reply
	steps[0].Reply = func(in []byte) (int, error) {
		size, err := read(in)
		*keep = o.protocol.GreetingInTLS(in[:size])
		return size, err
	}
	return steps
}

// parseStartTLS returns the protocol in which the upstream is asked for our own TLS, or nil.
func (o *Options) parseStartTLS() (*starttls.Protocol, error) {
	protocol := starttls.Named(o.StartTLS)
	switch {
	case o.PostgresTLS && o.StartTLS != "":
		return nil, errors.New("postgres_tls and starttls both say how TLS begins; keep one")
	case o.PostgresTLS:
		return starttls.Postgres, nil
	case protocol == nil && o.StartTLS != "" && !isOff(o.StartTLS):
		return nil, fmt.Errorf("starttls: %q is not a protocol; write %s or off", o.StartTLS, strings.Join(starttls.Names(), ", "))
	}
	return protocol, nil
}

func isOff(text string) bool { return strings.EqualFold(text, "off") }

// A tlsRequest is a client's, which a handler has agreed to.
type tlsRequest struct {
	protocol  *starttls.Protocol
	endedHere bool
}

type tlsRequestKey struct{}

// NoteTLSRequest says that a handler has agreed to the client's request for TLS in "smtp", "imap", "pop3", "ldap" or "postgres".
// A dial for that client then brings the upstream to the same point.
func NoteTLSRequest(c *layer4.Client, protocol string) {
	agreed := starttls.Postgres
	if protocol != agreed.Name {
		agreed = starttls.Named(protocol)
	}
	c.SetValue(tlsRequestKey{}, tlsRequest{protocol: agreed})
}

// NoteTLSEnded says that a handler has shaken hands with the client. Its stream would not show that in tee's copy,
// nor tell this handshake from one that came before the request.
func NoteTLSEnded(c *layer4.Client) {
	if r := tlsRequestOf(c); r.protocol != nil {
		r.endedHere = true
		c.SetValue(tlsRequestKey{}, r)
	}
}

func tlsRequestOf(c *layer4.Client) tlsRequest {
	r, _ := c.Value(tlsRequestKey{}).(tlsRequest)
	return r
}

// openingFor returns an error if the upstream's options do not suit what the client has said so far.
func (p Plan) openingFor(c *layer4.Client) (opening, error) {
	o, r := p.ownOpening(), tlsRequestOf(c)
	if r.protocol == nil {
		return o, nil
	}
	if r.protocol == starttls.SMTP {
		if !c.RemoteAddr().IsValid() {
			return o, errors.New("a mail server would take a client with no IP address for its own network, and relay for it")
		}
		if err := p.common.checkNotOpenRelay(); err != nil {
			return o, err
		}
	}
	switch {
	case o.protocol != nil && o.protocol != r.protocol:
		return o, fmt.Errorf("the client speaks %s, and the upstream is asked for TLS in %s; make them the same", r.protocol.Name, o.protocol.Name)
	case o.protocol != nil && !r.endedHere:
		return o, errors.New("the client's own TLS passes through; remove the upstream's starttls or postgres_tls, or add the tls handler")
	case !r.endedHere && isOff(p.options.StartTLS):
		return o, nil
	case !r.endedHere:
		o.request = forClient
	}
	o.protocol, o.clientGreeted = r.protocol, true
	return o, nil
}

func (p Plan) ownOpening() opening {
	o := opening{protocol: p.protocol, greetingTimeout: cmp.Or(time.Duration(p.common.DialTimeout), defaultGreetingTimeout)}
	if o.protocol != nil {
		o.request = forOurselves
	}
	return o
}

type afterSMTP struct{}

// ExpectSMTP is for the Provision of a handler that calls NoteTLSRequest with "smtp". See [Common.CheckRoute].
func ExpectSMTP(ctx caddy.Context) { layer4.Precede(ctx, afterSMTP{}) }

// CheckRoute is for the Provision of a handler that dials with these options, once they are provisioned.
// It refuses those that would make an open relay of a mail server.
func (c *Common) CheckRoute(ctx caddy.Context) error {
	if !layer4.Preceded(ctx, afterSMTP{}) {
		return nil
	}
	return c.checkNotOpenRelay()
}

func (c *Common) checkNotOpenRelay() error {
	if c.Transparent || c.header.version == 2 || c.header.off {
		return nil
	}
	return errors.New("after starttls smtp the mail server would take every client for its own network, and relay for it; " +
		"add proxy_protocol v2 (a server may ignore v1) or transparent, or proxy_protocol off if it trusts no network")
}

// Decline tells a client that no upstream is left, and closes it. It reports whether that could be said:
// the client has asked for TLS in a protocol that we know, and that TLS has ended here.
func Decline(c *layer4.Conn, cause eventloop.Cause, err error) bool {
	r := tlsRequestOf(&c.Client)
	if !r.endedHere {
		return false
	}
	c.WriteString(r.protocol.TryLater)
	c.CloseWith(cause, err)
	return true
}
