package checks

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() {
	for _, protocol := range []*starttls.Protocol{starttls.SMTP, starttls.IMAP, starttls.POP3, starttls.LDAP} {
		caddy.RegisterModule(Mail{protocol: protocol})
	}
}

// Mail is the checks smtp, imap and pop3, which read the greeting, and ldap, which makes an anonymous bind.
type Mail struct {
	Encryption

	protocol *starttls.Protocol
}

// CaddyModule implements caddy.Module.
func (m Mail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  caddy.ModuleID("ioloop.checks." + m.protocol.Name),
		New: func() caddy.Module { return &Mail{protocol: m.protocol} },
	}
}

// UnmarshalCaddyfile reads:
//
//	health_protocol smtp|imap|pop3|ldap {
//		tls_...
//	}
func (m *Mail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(dial.TLSOptions(&m.TLS, nil))
}

// Start implements upstream.HealthCheck.
func (m *Mail) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	m.encrypt(t)
	return converse(owner, t, &exchangeDialogue{steps: m.protocol.Check, goodbye: m.protocol.Goodbye})
}
