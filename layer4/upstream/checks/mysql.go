package checks

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/go-sql-driver/mysql"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(MySQL{}) }

// These say that the server, or the user, has too many connections.
const (
	mysqlServerFull    = 1040
	mysqlUserFull      = 1203
	mysqlUserOverLimit = 1226
)

// mysqlIsWritable affects one row if read_only is off, for which MariaDB 12 has a word. It returns no result set,
// because the driver allocates as many columns as a server claims, and running out of memory ends the process.
const mysqlIsWritable = "SELECT 1 INTO @writable FROM DUAL WHERE CONCAT(@@global.read_only) IN ('0', 'OFF')"

// MySQL passes a MySQL or MariaDB server whose greeting is not an error or, with a user, one that it can log in to.
// It always finishes the handshake, because the server blocks a host that keeps breaking it off.
type MySQL struct{ SQL }

// CaddyModule implements caddy.Module.
func (MySQL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.mysql", New: func() caddy.Module { return new(MySQL) }}
}

// Provision implements caddy.Provisioner.
func (m *MySQL) Provision(ctx caddy.Context) error {
	if m.Password != "" && m.TLS != nil && m.TLS.InsecureSkipVerify {
		return errors.New("over TLS, MySQL may be given the password in the clear, and so would an impostor; " +
			"write tls_trust_pool in place of tls_insecure_skip_verify, or remove it")
	}
	return m.SQL.Provision(ctx)
}

// Start implements upstream.HealthCheck.
func (m *MySQL) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	config := mysql.NewConfig()
	config.User, config.Passwd, config.DBName = cmp.Or(m.user, anonymousUser), m.password, m.database
	config.Net, config.Addr, config.TLS = t.Network, t.Address, m.configFor(t)
	// MariaDB offers an unknown user the method of any of its users, and leaving then would count against this host.
	config.AllowCleartextPasswords, config.AllowOldPasswords = m.password == "" || m.isVerified(t), m.password == ""
	config.Logger, config.CheckConnLiveness = new(mysql.NopLogger), false

	return m.drive(owner, t, func(ctx context.Context, conn net.Conn) error {
		handshake := &mysqlHandshake{Conn: conn}
		config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return handshake, nil }
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return err
		}
		session, err := connector.Connect(ctx)
		if err != nil {
			return m.judgeRefusal(err, handshake.answered)
		}
		defer session.Close()
		return m.askRole(ctx, session)
	})
}

func (m *MySQL) judgeRefusal(err error, greeted bool) error {
	refusal, fromServer := errors.AsType[*mysql.MySQLError](err)
	switch {
	case m.User == "" && greeted && (fromServer || errors.Is(err, mysql.ErrUnknownPlugin)):
		return nil
	case fromServer && slices.Contains([]uint16{mysqlServerFull, mysqlUserFull, mysqlUserOverLimit}, refusal.Number):
		return fmt.Errorf("%w: %w", upstream.ErrNoVerdict, refusal)
	case errors.Is(err, mysql.ErrCleartextPassword):
		return errClearPassword
	case errors.Is(err, mysql.ErrInvalidConn):
		return errors.New("the server closed the connection in its handshake, or is not MySQL")
	}
	return err
}

func (m *MySQL) askRole(ctx context.Context, session driver.Conn) error {
	if m.Role == "" {
		return nil
	}
	result, err := session.(driver.ExecerContext).ExecContext(ctx, mysqlIsWritable, nil)
	if err != nil {
		return err
	}
	rows, err := result.RowsAffected()
	if err != nil {
		return err
	}
	return m.judgeRole(rows == 1)
}

// A mysqlHandshake is the driver's connection. It tells an error in the greeting from one that refuses a login.
type mysqlHandshake struct {
	net.Conn
	answered bool // the driver has replied to the greeting
}

func (h *mysqlHandshake) Write(p []byte) (int, error) {
	h.answered = true
	return h.Conn.Write(p)
}
