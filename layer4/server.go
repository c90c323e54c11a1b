package layer4

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// A Server listens on some addresses, and routes their connections.
type Server struct {
	// Listen holds Caddy network addresses: tcp, tcp4, tcp6 or unix, with ports or port ranges.
	Listen []string `json:"listen,omitempty"`

	Router

	// IdleTimeout resets a connection on which no byte has moved for so long. Default: off.
	IdleTimeout caddy.Duration `json:"idle_timeout,omitempty"`

	// MaxConnections is how many connections may be open at once. One more is reset. Default: off.
	MaxConnections int `json:"max_connections,omitempty"`

	// MaxConnectionsPerIP is the same for each client address, or IPv6 /64. Default: off.
	MaxConnectionsPerIP int `json:"max_connections_per_ip,omitempty"`

	// Log writes an entry for each connection, at its close, to the logger ioloop.log.access.
	Log bool `json:"log,omitempty"`

	// name is the server's addresses, which unlike its key stay the same when others are added.
	name      string
	addresses []listenAddress
	shared    bool // with Caddy's sites, by the listener wrapper
	forwarded bool // a handler may tell the real client's address
	state     *serverState
}

// serverKey finds, in a module's context, the server that the module is part of.
type serverKey struct{}

func (s *Server) provision(ctx caddy.Context) error {
	switch {
	case s.IdleTimeout < 0:
		return errors.New("idle_timeout is negative; write for example 10m")
	case s.MaxConnections < 0:
		return errors.New("max_connections is negative; write for example 10000")
	case s.MaxConnectionsPerIP < 0:
		return errors.New("max_connections_per_ip is negative; write for example 100")
	}
	app, err := AppOf(ctx)
	if err != nil {
		return err
	}
	app.OnActive(func() { s.activate(ctx) })
	return s.Provision(ctx.WithValue(serverKey{}, s))
}

func (s *Server) activate(config context.Context) {
	s.state = serverStates.use(config, s.name)
	s.state.maxPlaces.Store(int64(s.MaxConnections))
	if before := s.state.maxPerClient.Swap(int64(s.MaxConnectionsPerIP)); before == 0 && s.MaxConnectionsPerIP > 0 {
		s.state.countOpenClients()
	}
}

func (s *Server) provisionAddresses() error {
	if len(s.Listen) == 0 {
		return errors.New(`there is no address; write for example "listen": [":9000"]`)
	}
	s.name = strings.Join(s.Listen, " ")
	for _, text := range s.Listen {
		addresses, err := parseListenAddress(text)
		if err != nil {
			return err
		}
		s.addresses = append(s.addresses, addresses...)
	}
	return nil
}

// serve runs on the loop of a new stream.
func (s *Server) serve(stream *eventloop.Stream) { s.newConn(stream).begin() }

func (s *Server) newConn(stream *eventloop.Stream) *Conn {
	c := &Conn{Stream: stream, server: s, position: position{router: &s.Router}}
	workerOf(stream.Loop()).admit(c)
	return c
}

func (c *Conn) begin() {
	s := c.server
	switch {
	case s.shared: // the limits are not for the clients of Caddy's sites
	case s.forwarded:
		c.countUpTo(countedForServer)
	default:
		c.countUpTo(countedForClient)
	}
	if s.IdleTimeout > 0 {
		c.SetIdleTimeout(time.Duration(s.IdleTimeout))
	}
	if !c.Closed() {
		c.advance()
	}
}

// run gives the connection to a handler, if the limits allow.
func (c *Conn) run(handler Handler) {
	if c.admission != countedForClient {
		if _, prelude := handler.(Prelude); !prelude {
			c.countUpTo(countedForClient)
		}
	}
	if c.server.shared {
		if last, ok := handler.(Terminal); ok && last.Terminal() {
			c.dropOriginal()
		}
	}
	if !c.Closed() {
		c.Loop().Blame(handler)
		handler.Handle(c)
	}
}

// unrouted deals with a connection for which no route is left.
func (s *Server) unrouted(c *Conn) {
	if s.shared {
		c.handBack()
	} else {
		c.CloseWith(eventloop.CauseNoRoute, nil)
	}
}
