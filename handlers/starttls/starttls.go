// Package starttls is the handler starttls, which lets a client of SMTP, IMAP, POP3 or LDAP begin TLS.
package starttls

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	tlshandler "github.com/caddy-ioloop/ioloop/handlers/tls"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/internal/starttls"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const defaultTimeout = caddy.Duration(30 * time.Second)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler greets a client, answers what may come before its request for TLS, agrees to that,
// and passes the connection on for the handshake. It offers no login.
type Handler struct {
	// Protocol is smtp, imap, pop3 or ldap.
	Protocol string `json:"protocol"`

	// Hostname is the name in the greeting, of which LDAP has none. Default: the machine's.
	Hostname string `json:"hostname,omitempty"`

	// Timeout is how long a client has from the greeting to the start of its handshake. Default: 30s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	server starttls.Server // as each connection begins
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.starttls", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalCaddyfile reads:
//
//	starttls smtp|imap|pop3|ldap {
//		hostname <name>
//		timeout <duration>
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) != 1 {
		return line.Errorf("takes one protocol; write for example starttls smtp")
	}
	h.Protocol = strings.ToLower(line.Args[0])
	if _, err := protocolNamed(h.Protocol); err != nil {
		return line.Errorf("%w", err)
	}
	return line.Options(directive.Options{
		"hostname": directive.String(&h.Hostname),
		"timeout":  directive.Duration(&h.Timeout),
	})
}

func protocolNamed(name string) (*starttls.Protocol, error) {
	protocol := starttls.Named(name)
	if protocol == nil {
		return nil, fmt.Errorf("%q is not one of %s; PostgreSQL has the handler postgres_tls", name, strings.Join(starttls.Names(), ", "))
	}
	return protocol, nil
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.server.Protocol, err = protocolNamed(h.Protocol)
	if err != nil {
		return err
	}
	switch {
	case h.Timeout < 0:
		return errors.New("timeout is negative; write for example 30s")
	case h.Hostname != "" && h.server.Protocol == starttls.LDAP:
		return errors.New("hostname is for a greeting, and LDAP has none; remove it")
	case tlshandler.EarlierInRoute(ctx):
		return errors.New("a client asks for TLS before its handshake; put starttls before tls")
	}
	h.Timeout = cmp.Or(h.Timeout, defaultTimeout)
	if h.server.Protocol == starttls.SMTP {
		dial.ExpectSMTP(ctx)
	}
	h.server.Hostname, err = h.hostname()
	if err != nil {
		return fmt.Errorf("hostname: %w", err)
	}
	return nil
}

func (h *Handler) hostname() (string, error) {
	if h.Hostname == "" {
		return os.Hostname()
	}
	name, err := layer4.ExpandGlobals(h.Hostname)
	if err == nil && !servername.IsHost(name) {
		return "", fmt.Errorf("%q is not a host name; write for example mail.example.com", name)
	}
	return name, err
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return false }

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
