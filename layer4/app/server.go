package app

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// A Server listens on some addresses, and routes their connections.
type Server struct {
	// Listen holds Caddy network addresses: tcp, tcp4, tcp6, udp, udp4, udp6 or unix, with ports or port ranges, and fd or fdgram.
	Listen []string `json:"listen,omitempty"`

	// Name stands for the server in logs, metrics and commands. No other may have it. Default: its addresses.
	Name string `json:"name,omitempty"`

	layer4.Router

	// IdleTimeout resets a connection on which no byte has moved for so long, and ends such a UDP session.
	// Default: off for a connection; for a session 2m once it is established, and 30s before.
	IdleTimeout caddy.Duration `json:"idle_timeout,omitempty"`

	limits.Config

	// Log writes an entry for each connection, at its close, to the logger ioloop.log.access.
	Log bool `json:"log,omitempty"`

	// LogAppend adds fields to those entries. The values take placeholders, and an empty one is left out.
	LogAppend map[string]string `json:"log_append,omitempty"`

	networks layer4.Networks // that it has whatever its addresses are
}

// provision returns the server as the process runs it. By default its name is its addresses, which unlike its key stay the same when others are added.
func (s *Server) provision(ctx caddy.Context, app *App, listen []string, addresses []server.Address) (*server.Server, error) {
	if s.IdleTimeout < 0 {
		return nil, errors.New("idle_timeout is negative; write for example 10m")
	}
	options, limitsErr := s.Compile()
	name, nameErr := app.claimName(s.Name, strings.Join(listen, " "))
	if err := cmp.Or(limitsErr, nameErr); err != nil {
		return nil, err
	}
	running := &server.Server{Router: &s.Router, Settings: &server.Settings{
		Process:    app.process,
		ServerInfo: layer4.ServerInfo{Name: name, Networks: s.networks}, Listen: listen, Addresses: addresses, IdleTimeout: time.Duration(s.IdleTimeout),
		Limits: options, Log: s.Log,
	}}
	if err := s.compileLogFields(running.Settings); err != nil {
		return nil, err
	}
	for _, address := range addresses {
		running.Networks |= address.Networks()
	}
	app.settings = append(app.settings, running.Settings)
	app.config.All = append(app.config.All, running)
	app.OnActive(func() { running.Activate(ctx) })
	return running, layer4.Host{}.ProvisionServer(ctx, &s.Router, &running.ServerInfo)
}
