package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func init() { caddy.RegisterModule(Postgres{}) }

const (
	postgresTooManyConnections = "53300"

	// postgresSettings override those that the driver would take from PG* variables.
	postgresSettings = "host=localhost port=5432 user=none password=none sslmode=disable sslrootcert='' sslnegotiation=postgres " +
		"target_session_attrs=any connect_timeout=0 channel_binding=prefer require_auth=''"

	// methodRefused is the driver's only sign that the server has asked for a way of logging in that RequireAuth rules out.
	methodRefused = "require_auth check failed"
)

// Postgres passes a PostgreSQL server that accepts connections, as pg_isready does or, with a user, one that it can log in to.
type Postgres struct {
	SQL

	config *pgconn.Config
}

// CaddyModule implements caddy.Module.
func (Postgres) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "ioloop.checks.postgres", New: func() caddy.Module { return new(Postgres) }}
}

// Provision implements caddy.Provisioner.
func (p *Postgres) Provision(ctx caddy.Context) (err error) {
	if err := p.SQL.Provision(ctx); err != nil {
		return err
	}
	p.config, err = pgconn.ParseConfig(postgresSettings)
	if err != nil {
		return err
	}
	p.config.User, p.config.Password = cmp.Or(p.user, anonymousUser), p.password
	p.config.Database = cmp.Or(p.database, "postgres")
	p.config.RuntimeParams = map[string]string{"application_name": anonymousUser}
	p.config.MaxProtocolMessageBodyLen = maxAnswer
	p.config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	return nil
}

// Start implements upstream.HealthCheck.
func (p *Postgres) Start(owner eventloop.Owner, t *upstream.Target) *eventloop.Future[struct{}] {
	config := p.config.Copy()
	config.TLSConfig = p.configFor(t)
	switch {
	case p.User == "":
		config.RequireAuth = "none"
	case !p.isVerified(t):
		config.RequireAuth = "!password"
	}
	return p.drive(owner, t, func(ctx context.Context, conn net.Conn) error {
		config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
		session, err := pgconn.ConnectConfig(ctx, config)
		if err != nil {
			return p.judgeRefusal(err)
		}
		defer session.Close(ctx)
		return p.askRole(ctx, session)
	})
}

func (p *Postgres) judgeRefusal(err error) error {
	refusal, fromServer := errors.AsType[*pgconn.PgError](err)
	wantsPassword := strings.Contains(err.Error(), methodRefused)
	switch {
	case p.User == "" && (wantsPassword || fromServer && refusal.Code != pgwire.CannotConnectNow):
		return nil
	case fromServer && refusal.Code == postgresTooManyConnections:
		return fmt.Errorf("%w: %w", upstream.ErrNoVerdict, refusal)
	case fromServer:
		return refusal
	case wantsPassword:
		return errClearPassword
	}
	// The driver begins with the address that it believes it has dialled.
	_, problem, _ := strings.Cut(err.Error(), "(localhost): ")
	return errors.New(cmp.Or(problem, err.Error()))
}

func (p *Postgres) askRole(ctx context.Context, session *pgconn.PgConn) error {
	if p.Role == "" {
		return nil
	}
	results, err := session.Exec(ctx, "SELECT pg_catalog.pg_is_in_recovery()").ReadAll()
	if err != nil {
		return err
	}
	return p.judgeRole(string(results[0].Rows[0][0]) == "f")
}
