package matchers

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// The first message starts with its length and a code, of four bytes each.
const (
	postgresHeader    = 8
	postgresMaxLength = 4 + 10000 // the server's own limit, which leaves out the length
	postgresMajor     = 3
)

// Postgres matches a PostgreSQL client's first message: a startup message of
// version 3, or a request for TLS, for GSSAPI encryption or to cancel a query.
type Postgres struct {
	// User maps the users that match to their databases, or to an empty list for any.
	// The user * is every one that is not listed. Only a startup message has these.
	User map[string][]string `json:"user,omitempty"`

	// Client are the values of application_name that match. Only a startup message has one.
	Client []string `json:"client,omitempty"`

	// TLS is "enabled" for a client that asks for encryption or whose
	// TLS a handler has terminated, "disabled" for the others, or "*" for both.
	TLS string `json:"tls,omitempty"`

	// Cancel matches only a request to cancel a query.
	Cancel bool `json:"cancel,omitempty"`

	users   map[string][]string
	clients []string
}

// CaddyModule implements caddy.Module.
func (*Postgres) CaddyModule() caddy.ModuleInfo { return moduleInfo[Postgres]("postgres") }

// Provision implements caddy.Provisioner.
func (m *Postgres) Provision(ctx caddy.Context) (err error) {
	postgresMessage.source.Provide(ctx)
	m.TLS = cmp.Or(strings.ToLower(m.TLS), "*")
	switch {
	case m.TLS != "enabled" && m.TLS != "disabled" && m.TLS != "*":
		return fmt.Errorf("tls: %q is unknown; write enabled, disabled or *", m.TLS)
	case m.Cancel && m.needsStartup():
		return errors.New("a cancel request has no user or client; give cancel a matcher of its own")
	}
	if err := m.loadUsers(); err != nil {
		return fmt.Errorf("user: %w", err)
	}
	m.clients, err = expandEach(m.Client)
	if err != nil {
		return fmt.Errorf("client: %w", err)
	}
	return nil
}

// loadUsers gives a user whom several lines list the databases of them all.
func (m *Postgres) loadUsers() error {
	m.users = map[string][]string{}
	for user, databases := range m.User {
		users, userErr := expandEach([]string{user})
		databases, err := expandEach(databases)
		if err := cmp.Or(userErr, err); err != nil {
			return err
		}
		if len(databases) == 0 {
			databases = []string{"*"}
		}
		for _, user := range users {
			m.users[user] = append(m.users[user], databases...)
		}
	}
	return nil
}

func (m *Postgres) needsStartup() bool { return len(m.User)+len(m.Client) > 0 }

// Match implements layer4.Matcher.
func (m *Postgres) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	in := newCursor(peeked)
	in.literal("\x00\x00")
	length := in.number(2, postgresHeader, postgresMaxLength)
	if length == postgresHeader {
		in.require(!m.Cancel && !m.needsStartup() && m.TLS != "disabled")
		in.number(4, pgwire.SSLCode, pgwire.GSSEncCode)
		return in.verdict
	}
	in.require(m.TLS == "*" || (m.TLS == "enabled") == (c.TLS() != nil))
	if m.Cancel || len(in.rest) > 0 && in.rest[0] != 0 {
		in.require(!m.needsStartup())
		in.number(4, pgwire.CancelCode, pgwire.CancelCode)
		return in.verdict
	}
	if !in.ok() {
		return in.verdict
	}
	startup, verdict := postgresMessage.peek(c, peeked)
	if verdict != layer4.Yes || !m.needsStartup() {
		return verdict
	}
	return verdictOf(m.allows(startup))
}

// A postgresStartup holds the fields of a startup message. They are empty if the server would not read them.
type postgresStartup struct {
	valid                  bool
	user, database, client string
}

var postgresMessage = newFirstMessage("a postgres matcher", readPostgresStartup)

func init() {
	postgresMessage.placeholder("l4.postgres.user", func(s *postgresStartup) string { return s.user })
	postgresMessage.placeholder("l4.postgres.database", func(s *postgresStartup) string { return s.database })
}

// readPostgresStartup reads names and values, each of which ends in a zero, up to an empty name. As in the server,
// the last of a name counts, and the database is by default the user's name.
func readPostgresStartup(in *cursor) (s postgresStartup) {
	in.literal("\x00\x00")
	length := in.number(2, postgresHeader+1, postgresMaxLength)
	in.number(4, postgresMajor<<16, postgresMajor<<16|0xffff)
	fields := in.bytes(length - postgresHeader)
	for len(fields) > 1 {
		parts := bytes.SplitN(fields, []byte{0}, 3)
		if len(parts) < 3 || len(parts[0]) == 0 {
			break
		}
		switch string(parts[0]) {
		case "user":
			s.user = string(parts[1])
		case "database":
			s.database = string(parts[1])
		case "application_name":
			s.client = string(parts[1])
		}
		fields = parts[2]
	}
	if string(fields) != "\x00" {
		return postgresStartup{}
	}
	s.valid, s.database = true, cmp.Or(s.database, s.user)
	return s
}

func (m *Postgres) allows(s *postgresStartup) bool {
	databases, listed := m.users[s.user]
	if !listed {
		databases, listed = m.users["*"]
	}
	return s.valid && (listed || len(m.users) == 0) && anyOrHas(databases, s.database) && anyOrHas(m.clients, s.client)
}

func anyOrHas(names []string, name string) bool {
	return noneOrHas(names, name) || slices.Contains(names, "*")
}

// UnmarshalCaddyfile reads:
//
//	postgres {
//		user <name> [<database>...]
//		client <name>...
//		tls enabled|disabled|*
//		cancel
//	}
func (m *Postgres) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{
		"user":   m.parseUser,
		"client": textsOption(&m.Client),
		"tls":    directive.Choice(&m.TLS, "enabled", "disabled", "*"),
		"cancel": directive.Flag(&m.Cancel),
	})
}

func (m *Postgres) parseUser(line directive.Line) error {
	var names []string
	if err := textsOption(&names)(line); err != nil {
		return err
	}
	if m.User == nil {
		m.User = map[string][]string{}
	}
	user, databases := names[0], names[1:]
	earlier, repeated := m.User[user]
	if repeated && (len(earlier) == 0 || len(databases) == 0) {
		return line.Errorf("%s is given twice, once for any database; keep one", user)
	}
	m.User[user] = append(append([]string{}, earlier...), databases...)
	return nil
}

var _ caddy.Provisioner = (*Postgres)(nil)
