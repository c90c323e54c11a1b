package layer4

import (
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

	// name is the server's addresses, which unlike its key stay the same when others are added.
	name      string
	addresses []listenAddress
}

func (s *Server) provision(ctx caddy.Context) error {
	if s.IdleTimeout < 0 {
		return errors.New("idle_timeout is negative; write for example 10m")
	}
	return s.Provision(ctx)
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
func (s *Server) serve(stream *eventloop.Stream) {
	c := &Conn{Stream: stream, server: s, position: position{router: &s.Router}}
	workerOf(stream.Loop()).admit(c)
	if s.IdleTimeout > 0 {
		c.SetIdleTimeout(time.Duration(s.IdleTimeout))
	}
	if !c.Closed() {
		c.advance()
	}
}

// unrouted deals with a connection for which no route is left.
func (s *Server) unrouted(c *Conn) {
	c.CloseWith(eventloop.CauseNoRoute, nil)
}
