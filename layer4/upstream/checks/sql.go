package checks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// anonymousUser is the name that a server's log shows for a check that has no user.
const anonymousUser = "ioloop_health_check"

var errClearPassword = errors.New("the server asks for the password in the clear, and gets it only over verified TLS; " +
	"add tls options to health_protocol, or give the user another way to log in")

// SQL is what the checks that log in through a driver have in common.
type SQL struct {
	Login

	// Database is the one to open. Default: none for MySQL, and "postgres" for PostgreSQL.
	Database string `json:"database,omitempty"`

	database string
}

// UnmarshalCaddyfile reads:
//
//	health_protocol postgres|mysql {
//		user <name>
//		password <password>
//		database <name>
//		role primary|replica
//		tls_...
//	}
func (s *SQL) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return s.read(directive.Read(d), directive.Options{"database": directive.String(&s.Database)})
}

// Provision implements caddy.Provisioner.
func (s *SQL) Provision(ctx caddy.Context) (err error) {
	if s.User == "" && s.Role+s.Password != "" {
		return errors.New("role and password are for a login; add for example user monitor")
	}
	s.database, err = layer4.ExpandGlobals(s.Database)
	if err != nil {
		return fmt.Errorf("database: %w", err)
	}
	return s.Login.Provision(ctx)
}

// drive dials, and gives the connection to a driver, which blocks, on a goroutine. Its context ends with the check.
func (s *SQL) drive(owner eventloop.Owner, t *upstream.Target, driver func(context.Context, net.Conn) error) *eventloop.Future[struct{}] {
	result := eventloop.NewFuture[struct{}](owner)
	t.Dial().AddDoneCallback(func(stream *eventloop.Stream, err error) {
		if err != nil || result.Done() {
			result.SetError(err)
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		result.AddDoneCallback(func(struct{}, error) { cancel() })
		conn := stream.NetConn()
		go func() { result.PostResult(struct{}{}, s.conceal(guard(ctx, conn, driver))) }()
	})
	return result
}

// guard is for a driver that trusts the lengths in a server's messages.
func guard(ctx context.Context, conn net.Conn, driver func(context.Context, net.Conn) error) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("the server's answer is malformed")
		}
	}()
	limited := &limitedConn{Conn: conn}
	err = driver(ctx, limited)
	if limited.isSpent() { // which a driver may report as any broken connection
		return errLongAnswer
	}
	return err
}

// maxSession is how much a driver may read in one check. It keeps all that it reads.
const maxSession = 1 << 20

var errLongAnswer = fmt.Errorf("the server's answer is over %d bytes long", maxSession)

// A limitedConn fails after maxSession bytes. A driver may read it on a goroutine of its own.
type limitedConn struct {
	net.Conn
	read atomic.Int64
}

func (c *limitedConn) isSpent() bool { return c.read.Load() > maxSession }

func (c *limitedConn) Read(p []byte) (int, error) {
	if c.isSpent() {
		return 0, errLongAnswer
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

// conceal is for an error that quotes the server, which may quote the password.
func (s *SQL) conceal(err error) error {
	if err == nil || s.password == "" || !strings.Contains(err.Error(), s.password) {
		return err
	}
	if errors.Is(err, upstream.ErrNoVerdict) {
		return upstream.ErrNoVerdict
	}
	return errors.New(strings.ReplaceAll(err.Error(), s.password, "[password]"))
}
