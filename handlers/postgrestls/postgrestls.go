// Package postgrestls is the handler postgres_tls, which lets a PostgreSQL client begin TLS.
package postgrestls

import (
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/preamble"
)

var errNoTLS = errors.New("the client did not ask for TLS; have it connect with sslmode=require")

func init() { caddy.RegisterModule(Handler{}) }

// Handler agrees to a PostgreSQL client's SSLRequest, and passes the connection on for the handshake.
type Handler struct{}

// CaddyModule implements caddy.Module.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.postgres_tls", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	postgres_tls
func (Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return directive.Read(d).Bare() }

// Handle implements layer4.Handler.
func (Handler) Handle(c *layer4.Conn) {
	n := &negotiation{answer: c.WriteString}
	preamble.Read(c, "PostgreSQL SSLRequest", preamble.DefaultTimeout, n.scan)
}

// Terminal implements layer4.Terminal.
func (Handler) Terminal() bool { return false }

type negotiation struct {
	answer   func(string)
	answered int // bytes of input
}

func (n *negotiation) scan(in []byte) (size int, whole bool, err error) {
	switch request := string(in[n.answered:min(len(in), n.answered+len(pgwire.SSLRequest))]); {
	case in[0] == tlswire.HandshakeRecord: // sslnegotiation=direct
		return 0, true, nil
	case request == pgwire.SSLRequest:
		n.answer("S")
		return n.answered + len(request), true, nil
	case request == pgwire.GSSEncRequest && n.answered == 0: // a client with a Kerberos ticket asks for this first
		n.answer("N")
		n.answered = len(request)
		return n.scan(in)
	case request == pgwire.SSLRequest[:len(request)]:
		return 0, false, nil
	}
	return 0, false, errNoTLS
}

var (
	_ layer4.Handler        = Handler{}
	_ caddyfile.Unmarshaler = Handler{}
)
