package checks

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/dial"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// Encryption is a check's own TLS, for an upstream whose clients' TLS passes through.
type Encryption struct {
	// TLS, if set, encrypts the check.
	TLS *dial.TLS `json:"tls,omitempty"`
}

// Provision implements caddy.Provisioner.
func (e *Encryption) Provision(ctx caddy.Context) error {
	if e.TLS == nil {
		return nil
	}
	return e.TLS.Provision(ctx)
}

// ValidateTarget implements upstream.TargetValidator.
func (e *Encryption) ValidateTarget(t *upstream.Target) error {
	switch config := e.configFor(t); {
	case e.TLS == nil:
		return nil
	case t.Dialer.TLS != nil:
		return errors.New("health_protocol: the check already has the upstream's TLS, or health_tls; remove the tls options from its block")
	case config == nil:
		return errors.New("health_protocol: a check has no client to fill in tls_server_name; write a fixed name")
	case config.ServerName == "" && !config.InsecureSkipVerify:
		return errors.New("health_protocol: a Unix socket has no name to verify; add tls_server_name")
	}
	return nil
}

// configFor returns nil if the check has no TLS of its own.
func (e *Encryption) configFor(t *upstream.Target) *tls.Config {
	if e.TLS == nil {
		return nil
	}
	return e.TLS.FixedClient(t.ServerName)
}

// encrypt is for a protocol whose TLS begins with the connection.
func (e *Encryption) encrypt(t *upstream.Target) {
	if e.TLS != nil {
		t.Dialer.TLS, t.Dialer.TLSTimeout = e.configFor(t), time.Duration(e.TLS.HandshakeTimeout)
	}
}

// isVerified reports whether only the real server can read what the check sends.
func (e *Encryption) isVerified(t *upstream.Target) bool {
	config := cmp.Or(e.configFor(t), t.Dialer.TLS)
	return config != nil && !config.InsecureSkipVerify
}

const (
	rolePrimary = "primary"
	roleReplica = "replica"
)

// A Login is what the checks of databases have in common.
type Login struct {
	// User is who to log in as. It may be a global placeholder.
	User string `json:"user,omitempty"`

	// Password is that user's. It may be a global placeholder.
	Password string `json:"password,omitempty"`

	// Role, "primary" or "replica", passes only a server that has it.
	Role string `json:"role,omitempty"`

	Encryption

	user, password string
}

// The usual error would quote the password.
var errPasswordPlaceholder = errors.New(`password: a placeholder in it is unknown or has no value; set that or, for a brace itself, write \{`)

func (l *Login) read(line directive.Line, own directive.Options) error {
	options := directive.Options{
		"user":     directive.String(&l.User),
		"password": directive.String(&l.Password),
		"role":     directive.Choice(&l.Role, rolePrimary, roleReplica),
	}
	maps.Copy(options, own)
	return line.OnlyOptions(dial.TLSOptions(&l.TLS, options))
}

// Provision implements caddy.Provisioner.
func (l *Login) Provision(ctx caddy.Context) (err error) {
	if l.Role != "" && l.Role != rolePrimary && l.Role != roleReplica {
		return fmt.Errorf("role is %q; write primary or replica", l.Role)
	}
	l.user, err = layer4.ExpandGlobals(l.User)
	if err != nil {
		return fmt.Errorf("user: %w", err)
	}
	l.password, err = layer4.ExpandGlobals(l.Password)
	if err != nil {
		return errPasswordPlaceholder
	}
	return l.Encryption.Provision(ctx)
}

// WantsPrimary implements upstream.PrimaryCheck.
func (l *Login) WantsPrimary() bool { return l.Role == rolePrimary }

var (
	errIsReplica = errors.New("it is a replica, not a primary")
	errIsPrimary = errors.New("it is a primary, not a replica")
)

// IsOtherRole reports whether an upstream's reason for being down is only that it has the other role. Such a server works.
func IsOtherRole(reason string) bool {
	return strings.HasSuffix(reason, errIsReplica.Error()) || strings.HasSuffix(reason, errIsPrimary.Error())
}

// judgeRole returns an error unless the server has the role that is wanted.
func (l *Login) judgeRole(isPrimary bool) error {
	switch {
	case l.Role == rolePrimary && !isPrimary:
		return errIsReplica
	case l.Role == roleReplica && isPrimary:
		return errIsPrimary
	}
	return nil
}
