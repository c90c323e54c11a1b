package starttls

import (
	"errors"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
	"github.com/caddy-ioloop/ioloop/internal/pgwire"
)

// Postgres has only the client's part. The server's is the handler postgres_tls.
var Postgres = &Protocol{
	Name:     "postgres",
	Request:  exchange.Exchange{{Awaits: "the answer to PostgreSQL's SSLRequest", Send: pgwire.SSLRequest, Reply: postgresReply, BeforeTLS: true}},
	TryLater: pgwire.Fatal(pgwire.CannotConnectNow, "no server is available; try again later"),
}

func postgresReply(in []byte) (int, error) {
	switch in[0] {
	case 'S':
		return 1, nil
	case 'N':
		return 0, errors.New("says that this PostgreSQL does not offer TLS; set ssl = on there, or end TLS here and remove the upstream's postgres_tls and tls options")
	}
	return 0, exchange.Unexpected(in)
}
