package checks

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(Redis{}) }

// Redis passes a server that answers PING, after AUTH if there is a password.
type Redis struct {
	Login

	steps exchange.Exchange
}

// CaddyModule implements caddy.Module.
func (Redis) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.redis", New: func() caddy.Module { return new(Redis) }}
}

// UnmarshalCaddyfile reads:
//
//	health_protocol redis {
//		user <name>
//		password <password>
//		role primary|replica
//		tls_...
//	}
func (r *Redis) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return r.read(directive.Read(d), nil)
}

// Provision implements caddy.Provisioner.
func (r *Redis) Provision(ctx caddy.Context) error {
	if err := r.Login.Provision(ctx); err != nil {
		return err
	}
	login := exchange.Step{Awaits: "the reply to AUTH", Reply: redisLoginReply}
	switch {
	case r.User != "":
		login.Send = redisCommand("AUTH", r.user, r.password)
		r.steps = append(r.steps, login)
	case r.Password != "":
		login.Send = redisCommand("AUTH", r.password)
		r.steps = append(r.steps, login)
	}
	r.steps = append(r.steps, exchange.Step{Awaits: "the reply to PING", Send: redisCommand("PING"), Reply: redisLine("+PONG")})
	if r.Role != "" {
		r.steps = append(r.steps, exchange.Step{Awaits: "the reply to ROLE", Send: redisCommand("ROLE"), Reply: r.roleReply})
	}
	return nil
}

// Start implements upstream.HealthCheck.
func (r *Redis) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	r.encrypt(t)
	return converse(owner, t, &redisDialogue{exchangeDialogue{steps: r.steps, goodbye: redisCommand("QUIT")}})
}

// A redisDialogue never quotes a part of a reply, in which the password may be.
type redisDialogue struct{ exchangeDialogue }

func (d *redisDialogue) lacks([]byte) error { return d.exchangeDialogue.lacks(nil) }

func redisCommand(words ...string) string {
	command := fmt.Appendf(nil, "*%d\r\n", len(words))
	for _, word := range words {
		command = fmt.Appendf(command, "$%d\r\n%s\r\n", len(word), word)
	}
	return string(command)
}

func redisLine(prefix string) func([]byte) (int, error) {
	return func(in []byte) (int, error) {
		line, _, whole := bytes.Cut(in, []byte("\r\n"))
		switch {
		case !whole:
			return 0, nil
		case bytes.HasPrefix(line, []byte("-ERR max number of clients")):
			return 0, fmt.Errorf("says that there are too many clients: %w", upstream.ErrNoVerdict)
		case !bytes.HasPrefix(line, []byte(prefix)):
			return 0, exchange.Unexpected(line)
		}
		return len(line) + len("\r\n"), nil
	}
}

// redisLoginReply does not quote a refusal, because a server that has no AUTH repeats the command's arguments.
func redisLoginReply(in []byte) (int, error) {
	size, err := redisLine("+OK")(in)
	if err != nil && !errors.Is(err, upstream.ErrNoVerdict) {
		return 0, errors.New("is not OK: the user or the password is wrong, or the server needs none")
	}
	return size, err
}

// roleReply reads as far as the first element of the array, which is its third line.
func (r *Redis) roleReply(in []byte) (int, error) {
	if _, err := redisLine("*")(in); err != nil {
		return 0, err
	}
	lines := bytes.SplitN(in, []byte("\r\n"), 4)
	if len(lines) < 4 {
		return 0, nil
	}
	role := string(lines[2])
	if role != "master" && role != "slave" {
		return 0, exchange.Unexpected(lines[2])
	}
	if err := r.judgeRole(role == "master"); err != nil {
		return 0, fmt.Errorf("says that %w", err)
	}
	return len(in), nil
}
