// Package postgrestls is the handler postgres_tls, which lets a PostgreSQL client begin TLS.
package postgrestls

import (
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/preamble"
)

var errNoTLS = errors.New("the client did not ask for TLS; have it connect with sslmode=require")

var needsTLS = pgwire.Fatal(pgwire.InvalidAuthorization, "this server needs TLS; connect with sslmode=require")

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
	n := &negotiation{conn: c}
	preamble.Read(c, "PostgreSQL SSLRequest", preamble.DefaultTimeout, n.scan)
}

// Terminal implements layer4.Terminal.
func (Handler) Terminal() bool { return false }

type negotiation struct {
	conn     *layer4.Conn
	answered int // bytes of input
}

func (n *negotiation) scan(in []byte) (size int, whole bool, err error) {
	request := string(in[n.answered:min(len(in), n.answered+len(pgwire.SSLRequest))])
	switch {
	case in[0] == tlswire.HandshakeRecord: // sslnegotiation=direct
		return 0, true, nil
	case request == pgwire.SSLRequest:
		n.conn.WriteString("S")
		dial.NoteTLSRequest(&n.conn.Client, starttls.Postgres.Name)
		return n.answered + len(request), true, nil
	case request == pgwire.GSSEncRequest && n.answered == 0: // a client with a Kerberos ticket asks for this first
		n.conn.WriteString("N")
		n.answered = len(request)
		return n.scan(in)
	case request == pgwire.SSLRequest[:len(request)]:
		return 0, false, nil
	}
	n.conn.WriteString(needsTLS)
	return 0, false, errNoTLS
}

var (
	_ layer4.Handler        = Handler{}
	_ caddyfile.Unmarshaler = Handler{}
)
