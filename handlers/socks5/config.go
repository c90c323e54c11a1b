// Package socks5 is the handler socks5, a SOCKS5 server for CONNECT (RFC 1928 and RFC 1929).
package socks5

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/names"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler connects a client to the host that it asks for. It needs Credentials or AllowHosts.
type Handler struct {
	// Credentials are passwords by user name. With none, clients are not asked who they are.
	Credentials map[string]string `json:"credentials,omitempty"`

	// AllowHosts limits what may be asked for: to these names, *.domains and IP ranges. Loopback,
	// link-local and this machine's addresses are refused unless a range here is written for them.
	AllowHosts []string `json:"allow_hosts,omitempty"`

	// Commands may hold only CONNECT, which is the default.
	Commands []string `json:"commands,omitempty"`

	passwords map[string][sha256.Size]byte
	rules     rules
	names     *names.Cache
}

// CaddyModule implements caddy.Module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.handlers.socks5", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.names = names.Of(root.Of(ctx))
	for _, command := range h.Commands {
		command, err := layer4.ExpandGlobals(command)
		if err != nil {
			return fmt.Errorf("commands: %w", err)
		}
		if !strings.EqualFold(command, "CONNECT") {
			return fmt.Errorf("commands: ioloop has only CONNECT; remove %s, or %s", command, directive.AdviceForCaddyL4)
		}
	}
	if len(h.Credentials) == 0 && len(h.AllowHosts) == 0 {
		return errors.New("would be an open relay; add credentials <user> <password>, or for example allow_hosts *.example.com")
	}
	h.passwords = map[string][sha256.Size]byte{}
	for user, password := range h.Credentials {
		user, userErr := layer4.ExpandGlobals(user)
		password, passwordErr := layer4.ExpandGlobals(password)
		if err := errors.Join(userErr, passwordErr); err != nil {
			return fmt.Errorf("credentials: %w", err)
		}
		if min(len(user), len(password)) == 0 || max(len(user), len(password)) > 255 {
			return fmt.Errorf("credentials: the name and the password of %.40q must each have 1 to 255 bytes", user)
		}
		h.passwords[user] = sha256.Sum256([]byte(password))
	}
	h.rules, err = parseRules(h.AllowHosts)
	if err != nil {
		return fmt.Errorf("allow_hosts: %w", err)
	}
	return nil
}

// knows compares digests, so that its time tells nothing of the password, not even its length.
func (h *Handler) knows(user, password []byte) bool {
	want, got := h.passwords[string(user)], sha256.Sum256(password)
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1
}

// UnmarshalCaddyfile reads:
//
//	socks5 {
//		credentials <user> <password> [<user> <password>]...
//		allow_hosts <pattern>...
//		commands CONNECT
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return directive.Read(d).OnlyOptions(directive.Options{
		"credentials": h.readCredentials,
		"allow_hosts": directive.List(&h.AllowHosts),
		"commands":    directive.List(&h.Commands),
		"bind_ip": func(line directive.Line) error {
			return line.Errorf("is for BIND and ASSOCIATE, and ioloop has only CONNECT; remove it, or %s", directive.AdviceForCaddyL4)
		},
	})
}

func (h *Handler) readCredentials(line directive.Line) error {
	if len(line.Args) == 0 || len(line.Args)%2 != 0 {
		return line.Errorf("takes a name and a password for each user; write for example credentials alice {env.PASSWORD}")
	}
	if h.Credentials == nil {
		h.Credentials = map[string]string{}
	}
	for pair := range slices.Chunk(line.Args, 2) {
		if _, taken := h.Credentials[pair[0]]; taken {
			return line.Errorf("the user %s is given twice; keep one", pair[0])
		}
		h.Credentials[pair[0]] = pair[1]
	}
	return line.NoBlock()
}

// Terminal implements layer4.Terminal.
func (*Handler) Terminal() bool { return true }

var (
	_ layer4.Handler        = (*Handler)(nil)
	_ layer4.Terminal       = (*Handler)(nil)
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
)
